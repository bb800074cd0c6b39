# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: segmented_scan
source: cub/device/dispatch/tuning/tuning_segmented_scan.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 128}, from: observed}
  items: {type: int, range: {min: 1, max: 18}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_WARP_TRANSPOSE], from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
  store_algorithm: {type: enum, values: [BLOCK_STORE_WARP_TRANSPOSE], from: observed}
  scan_algorithm: {type: enum, values: [BLOCK_SCAN_WARP_SCANS], from: observed}
  max_segments: {type: int, range: {min: 512, max: 512}, from: observed}
reference_tunings:
  sm75:
  - {threads: 128, items: 4, items_by_size: {1: 18, 2: 9, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, max_segments: 512, kind: selector, name: SegmentedScanBlockPolicy, line: 129}
  sm80:
  - {threads: 128, items: 4, items_by_size: {1: 18, 2: 9, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, max_segments: 512, kind: selector, name: SegmentedScanBlockPolicy, line: 129}
  sm90:
  - {threads: 128, items: 4, items_by_size: {1: 18, 2: 9, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, max_segments: 512, kind: selector, name: SegmentedScanBlockPolicy, line: 129}
  sm100:
  - {threads: 128, items: 4, items_by_size: {1: 18, 2: 9, 4: 4, 8: 2, 16: 1}, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, load_modifier: LOAD_DEFAULT, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, max_segments: 512, kind: selector, name: SegmentedScanBlockPolicy, line: 129}
unread: []
