# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: find_bound_sorted_values
source: cub/device/dispatch/tuning/tuning_find_bound_sorted_values.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 256, max: 512}, from: observed}
  items: {type: int, range: {min: 1, max: 15}, from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT], from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, kind: selector, name: FindBoundSortedValuesPolicy, line: 83}
  sm80:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, kind: selector, name: FindBoundSortedValuesPolicy, line: 78}
  sm90:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, kind: selector, name: FindBoundSortedValuesPolicy, line: 78}
  sm100:
  - {threads: 512, items: 7, items_by_size: {1: 15, 2: 15, 4: 7, 8: 3, 16: 1}, load_modifier: LOAD_DEFAULT, kind: selector, name: FindBoundSortedValuesPolicy, line: 78}
unread: []
