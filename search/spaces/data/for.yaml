# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: for
source: cub/device/dispatch/tuning/tuning_for.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 256, max: 256}, from: observed}
  items: {type: int, range: {min: 2, max: 2}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 2, kind: selector, name: ForPolicy, line: 62}
  sm80:
  - {threads: 256, items: 2, kind: selector, name: ForPolicy, line: 62}
  sm90:
  - {threads: 256, items: 2, kind: selector, name: ForPolicy, line: 62}
  sm100:
  - {threads: 256, items: 2, kind: selector, name: ForPolicy, line: 62}
unread: []
