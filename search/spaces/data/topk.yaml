# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: topk
source: cub/device/dispatch/tuning/tuning_topk.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 512, max: 512}, from: observed}
  items: {type: int, range: {min: 1, max: 16}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_VECTORIZE], from: observed}
  scan_algorithm: {type: enum, values: [BLOCK_SCAN_WARP_SCANS], from: observed}
reference_tunings:
  sm75:
  - {threads: 512, items: 4, items_by_size: {1: 4, 2: 4, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_VECTORIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, kind: selector, name: topk_policy, line: 103}
  sm80:
  - {threads: 512, items: 4, items_by_size: {1: 4, 2: 4, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_VECTORIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, kind: selector, name: topk_policy, line: 103}
  sm90:
  - {threads: 512, items: 4, items_by_size: {1: 16, 2: 8, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_VECTORIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, kind: selector, name: topk_policy, line: 97}
  sm100:
  - {threads: 512, items: 4, items_by_size: {1: 16, 2: 8, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_VECTORIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, kind: selector, name: topk_policy, line: 97}
unread: []
