# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: find
source: cub/device/dispatch/tuning/tuning_find.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 128}, from: observed}
  items: {type: int, range: {min: 4, max: 32}, from: observed}
  vec_size: {type: int, range: {min: 4, max: 4}, from: observed}
  load_modifier: {type: enum, values: [LOAD_LDG], from: observed}
reference_tunings:
  sm75:
  - {threads: 128, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, load_modifier: LOAD_LDG, kind: selector, name: FindIfPolicy, line: 71}
  sm80:
  - {threads: 128, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, load_modifier: LOAD_LDG, kind: selector, name: FindIfPolicy, line: 71}
  sm90:
  - {threads: 128, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, load_modifier: LOAD_LDG, kind: selector, name: FindIfPolicy, line: 71}
  sm100:
  - {threads: 128, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, load_modifier: LOAD_LDG, kind: selector, name: FindIfPolicy, line: 71}
unread: []
