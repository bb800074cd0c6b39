# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: segmented_reduce
source: cub/device/dispatch/tuning/tuning_segmented_reduce.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 256, max: 256}, from: observed}
  items: {type: int, range: {min: 16, max: 16}, from: observed}
  items_per_vec_load: {type: int, range: {min: 4, max: 4}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 16, items_per_vec_load: 4, kind: policy, name: ReducePolicy, line: 160}
  sm80:
  - {threads: 256, items: 16, items_per_vec_load: 4, kind: policy, name: ReducePolicy, line: 160}
  sm90:
  - {threads: 256, items: 16, items_per_vec_load: 4, kind: policy, name: ReducePolicy, line: 160}
  sm100:
  - {threads: 256, items: 16, items_per_vec_load: 4, kind: policy, name: ReducePolicy, line: 160}
unread:
- {line: 118, why: the threads or items of this SegmentedReduceWarpReducePolicy are not constants here}
- {line: 120, why: the threads or items of this SegmentedReduceWarpReducePolicy are not constants here}
