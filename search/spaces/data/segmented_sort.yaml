# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: segmented_sort
source: cub/device/dispatch/tuning/tuning_segmented_sort.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 256, max: 256}, from: observed}
  items: {type: int, range: {min: 19, max: 23}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_DIRECT, BLOCK_LOAD_TRANSPOSE], from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
  rank_algorithm: {type: enum, values: [RADIX_RANK_MEMOIZE], from: observed}
  scan_algorithm: {type: enum, values: [BLOCK_SCAN_WARP_SCANS], from: observed}
  radix_bits: {type: int, range: {min: 4, max: 6}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 19, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 4, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: __make_scaled_segmented_radix_sort_policy, line: 225}
  sm80:
  - {threads: 256, items: 23, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 4, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: __make_scaled_segmented_radix_sort_policy, line: 211}
  sm90:
  - {threads: 256, items: 23, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 4, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: __make_scaled_segmented_radix_sort_policy, line: 197}
  sm100:
  - {threads: 256, items: 23, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 4, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: __make_scaled_segmented_radix_sort_policy, line: 197}
unread:
- {line: 199, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
- {line: 200, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
- {line: 213, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
- {line: 214, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
- {line: 227, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
- {line: 228, why: the threads or items of this SegmentedSortSubWarpMergeSortPolicy are not constants here}
