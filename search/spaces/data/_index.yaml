# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
credit: Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
cub_version: 3.5.0
algorithms:
  adjacent_difference: {file: adjacent_difference.yaml, rows: 4, specialisations: 0, unread: 0}
  batch_memcpy: {file: batch_memcpy.yaml, rows: 8, specialisations: 0, unread: 0}
  batched_topk: {file: batched_topk.yaml, rows: 28, specialisations: 0, unread: 0}
  find: {file: find.yaml, rows: 4, specialisations: 0, unread: 0}
  find_bound_sorted_values: {file: find_bound_sorted_values.yaml, rows: 4, specialisations: 0, unread: 0}
  for: {file: for.yaml, rows: 4, specialisations: 0, unread: 0}
  histogram: {file: histogram.yaml, rows: 10, specialisations: 4, unread: 1}
  merge: {file: merge.yaml, rows: 4, specialisations: 0, unread: 0}
  merge_sort: {file: merge_sort.yaml, rows: 4, specialisations: 0, unread: 0}
  radix_sort: {file: radix_sort.yaml, rows: 187, specialisations: 74, unread: 9}
  reduce: {file: reduce.yaml, rows: 32, specialisations: 4, unread: 1}
  reduce_by_key: {file: reduce_by_key.yaml, rows: 157, specialisations: 67, unread: 2}
  rle_encode: {file: rle_encode.yaml, rows: 35, specialisations: 16, unread: 1}
  rle_non_trivial_runs: {file: rle_non_trivial_runs.yaml, rows: 40, specialisations: 17, unread: 0}
  scan: {file: scan.yaml, rows: 59, specialisations: 25, unread: 0}
  scan_by_key: {file: scan_by_key.yaml, rows: 167, specialisations: 76, unread: 0}
  segmented_radix_sort: {file: segmented_radix_sort.yaml, rows: 8, specialisations: 0, unread: 0}
  segmented_reduce: {file: segmented_reduce.yaml, rows: 4, specialisations: 0, unread: 2}
  segmented_scan: {file: segmented_scan.yaml, rows: 4, specialisations: 0, unread: 0}
  segmented_sort: {file: segmented_sort.yaml, rows: 4, specialisations: 0, unread: 6}
  select_if: {file: select_if.yaml, rows: 152, specialisations: 85, unread: 0}
  three_way_partition: {file: three_way_partition.yaml, rows: 52, specialisations: 19, unread: 0}
  topk: {file: topk.yaml, rows: 4, specialisations: 0, unread: 0}
  transform: {file: transform.yaml, rows: 7, specialisations: 0, unread: 5}
  transform_tile: {file: transform_tile.yaml, rows: 0, specialisations: 0, unread: 1}
  unique_by_key: {file: unique_by_key.yaml, rows: 58, specialisations: 54, unread: 0}
