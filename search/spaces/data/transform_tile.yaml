# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: transform_tile
source: cub/device/dispatch/tuning/tuning_transform_tile.cuh
specialisations: {}
parameters: {}
reference_tunings: {}
unread:
- {line: 1, why: 'no specialisation, selector or policy here has constant threads and items'}
