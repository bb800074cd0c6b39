# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: merge
source: cub/device/dispatch/tuning/tuning_merge.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 512, max: 512}, from: observed}
  items: {type: int, range: {min: 1, max: 15}, from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
  store_algorithm: {type: enum, values: [BLOCK_STORE_WARP_TRANSPOSE], from: observed}
  use_bulk_copy_for_keys: {type: bool, values: [false], from: observed}
  use_bulk_copy_for_values: {type: bool, values: [false], from: observed}
  unroll: {type: bool, values: [true], from: observed}
reference_tunings:
  sm75:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, use_bulk_copy_for_keys: false, use_bulk_copy_for_values: false, unroll: true, kind: selector, name: MergePolicy, line: 142}
  sm80:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergePolicy, line: 130}
  sm90:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergePolicy, line: 114}
  sm100:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergePolicy, line: 102}
unread: []
