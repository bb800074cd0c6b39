# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: segmented_radix_sort
source: cub/device/dispatch/tuning/tuning_segmented_radix_sort.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 192, max: 384}, from: observed}
  items: {type: int, range: {min: 11, max: 39}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_TRANSPOSE], from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
  rank_algorithm: {type: enum, values: [RADIX_RANK_MEMOIZE], from: observed}
  scan_algorithm: {type: enum, values: [BLOCK_SCAN_WARP_SCANS], from: observed}
  radix_bits: {type: int, range: {min: 4, max: 6}, from: observed}
reference_tunings:
  sm75:
  - {threads: 192, items: 39, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 5, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 161}
  - {threads: 384, items: 11, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 5, radix_bits_by_size: {1: 4, 2: 5, 4: 5, 8: 5, 16: 5}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 171}
  sm80:
  - {threads: 192, items: 39, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 5, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 134}
  - {threads: 384, items: 11, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 5, radix_bits_by_size: {1: 4, 2: 5, 4: 5, 8: 5, 16: 5}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 144}
  sm90:
  - {threads: 192, items: 39, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 5, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 107}
  - {threads: 384, items: 11, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 5, radix_bits_by_size: {1: 4, 2: 5, 4: 5, 8: 5, 16: 5}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 117}
  sm100:
  - {threads: 192, items: 39, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 6, radix_bits_by_size: {1: 5, 2: 6, 4: 6, 8: 6, 16: 6}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 80}
  - {threads: 384, items: 11, load_algorithm: BLOCK_LOAD_TRANSPOSE, load_modifier: LOAD_DEFAULT, rank_algorithm: RADIX_RANK_MEMOIZE, scan_algorithm: BLOCK_SCAN_WARP_SCANS, radix_bits: 5, radix_bits_by_size: {1: 4, 2: 5, 4: 5, 8: 5, 16: 5}, kind: selector, name: make_reg_scaled_radix_sort_downsweep_policy, line: 90}
unread: []
