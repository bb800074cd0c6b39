# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: adjacent_difference
source: cub/device/dispatch/tuning/tuning_adjacent_difference.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 128}, from: observed}
  items: {type: int, range: {min: 4, max: 7}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_WARP_TRANSPOSE], from: observed}
  store_algorithm: {type: enum, values: [BLOCK_STORE_WARP_TRANSPOSE], from: observed}
reference_tunings:
  sm75:
  - {threads: 128, items: 7, items_by_size: {1: 7, 2: 7, 4: 7, 8: 7, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: AdjacentDifferencePolicy, line: 73}
  sm80:
  - {threads: 128, items: 7, items_by_size: {1: 7, 2: 7, 4: 7, 8: 7, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: AdjacentDifferencePolicy, line: 73}
  sm90:
  - {threads: 128, items: 7, items_by_size: {1: 7, 2: 7, 4: 7, 8: 7, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: AdjacentDifferencePolicy, line: 73}
  sm100:
  - {threads: 128, items: 7, items_by_size: {1: 7, 2: 7, 4: 7, 8: 7, 16: 4}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: AdjacentDifferencePolicy, line: 73}
unread: []
