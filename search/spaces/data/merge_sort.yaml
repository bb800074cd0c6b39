# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: merge_sort
source: cub/device/dispatch/tuning/tuning_merge_sort.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 256, max: 256}, from: observed}
  items: {type: int, range: {min: 4, max: 17}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_WARP_TRANSPOSE], from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
  store_algorithm: {type: enum, values: [BLOCK_STORE_WARP_TRANSPOSE], from: observed}
  unroll: {type: bool, values: [true], from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 17, items_by_size: {1: 17, 2: 17, 4: 17, 8: 8, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergeSortPolicy, line: 156}
  sm80:
  - {threads: 256, items: 17, items_by_size: {1: 17, 2: 17, 4: 17, 8: 8, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergeSortPolicy, line: 156}
  sm90:
  - {threads: 256, items: 17, items_by_size: {1: 17, 2: 17, 4: 17, 8: 8, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergeSortPolicy, line: 156}
  sm100:
  - {threads: 256, items: 17, items_by_size: {1: 17, 2: 17, 4: 17, 8: 8, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, unroll: true, kind: selector, name: MergeSortPolicy, line: 156}
unread: []
