# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: transform
source: cub/device/dispatch/tuning/tuning_transform.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 256}, from: observed}
  items: {type: int, range: {min: 8, max: 16}, from: observed}
  vec_size: {type: int, range: {min: 1, max: 8}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 8, vec_size: 4, kind: selector, name: TransformVectorizedPolicy, line: 359}
  sm80:
  - {threads: 256, items: 8, vec_size: 2, vec_size_by_size: {1: 8, 2: 4, 4: 2, 8: 1, 16: 1}, when: [filling], kind: selector, name: TransformVectorizedPolicy, line: 346}
  - {threads: 128, items: 16, vec_size: 4, when: ['!(filling)'], kind: selector, name: TransformVectorizedPolicy, line: 354}
  sm90:
  - {threads: 256, items: 16, threads_by_size: {1: 256, 2: 256, 4: 256, 8: 128, 16: 128}, vec_size: 2, vec_size_by_size: {1: 8, 2: 4, 4: 2, 8: 1, 16: 1}, when: [filling], kind: selector, name: TransformVectorizedPolicy, line: 340}
  - {threads: 256, items: 8, vec_size: 4, kind: selector, name: TransformVectorizedPolicy, line: 359}
  sm100:
  - {threads: 256, items: 16, threads_by_size: {1: 256, 2: 256, 4: 256, 8: 128, 16: 128}, vec_size: 2, vec_size_by_size: {1: 8, 2: 4, 4: 2, 8: 1, 16: 1}, when: [filling], kind: selector, name: TransformVectorizedPolicy, line: 340}
  - {threads: 256, items: 8, vec_size: 4, kind: selector, name: TransformVectorizedPolicy, line: 359}
unread:
- {line: 401, why: the threads or items of this TransformPrefetchPolicy are not constants here}
- {line: 404, why: the threads or items of this TransformAsyncCopyPolicy are not constants here}
- {line: 459, why: the threads or items of this TransformPrefetchPolicy are not constants here}
- {line: 462, why: the threads or items of this TransformAsyncCopyPolicy are not constants here}
- {line: 502, why: the threads or items of this TransformPrefetchPolicy are not constants here}
