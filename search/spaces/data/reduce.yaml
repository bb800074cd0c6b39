# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: reduce
source: cub/device/dispatch/tuning/tuning_reduce.cuh
specialisations: {sm100: 4}
parameters:
  threads: {type: int, range: {min: 128, max: 640}, from: observed}
  items: {type: int, range: {min: 1, max: 32}, from: observed}
  vec_size: {type: int, range: {min: 1, max: 4}, from: observed}
  reduce_algorithm: {type: enum, values: [BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS], from: observed}
  load_modifier: {type: enum, values: [LOAD_DEFAULT, LOAD_LDG], from: observed}
  items_per_vec_load: {type: int, range: {min: 1, max: 2}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 395}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 396}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, reduce_algorithm: BLOCK_REDUCE_WARP_REDUCTIONS, load_modifier: LOAD_LDG, kind: selector, name: ReducePassPolicy, line: 427}
  sm80:
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 395}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 396}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, reduce_algorithm: BLOCK_REDUCE_WARP_REDUCTIONS, load_modifier: LOAD_LDG, kind: selector, name: ReducePassPolicy, line: 427}
  sm90:
  - {threads: 224, items: 13, items_by_size: {1: 26, 2: 26, 4: 13, 8: 6, 16: 3}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 368}
  - {threads: 224, items: 13, items_by_size: {1: 26, 2: 26, 4: 13, 8: 6, 16: 3}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 369}
  - {threads: 224, items: 6, items_by_size: {1: 12, 2: 12, 4: 6, 8: 3, 16: 1}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 380}
  - {threads: 224, items: 6, items_by_size: {1: 12, 2: 12, 4: 6, 8: 3, 16: 1}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 381}
  - {threads: 128, items: 11, items_by_size: {1: 22, 2: 22, 4: 11, 8: 5, 16: 2}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float64}, kind: selector, name: ReducePassPolicy, line: 387}
  - {threads: 128, items: 11, items_by_size: {1: 22, 2: 22, 4: 11, 8: 5, 16: 2}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float64}, kind: selector, name: ReducePassPolicy, line: 388}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 395}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 396}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, reduce_algorithm: BLOCK_REDUCE_WARP_REDUCTIONS, load_modifier: LOAD_LDG, kind: selector, name: ReducePassPolicy, line: 427}
  sm100:
  - {threads: 512, items: 15, items_per_vec_load: 2, keys: {op_type_t: plus, offset_size: 4, accum_size: 8}, kind: specialisation, name: sm100_tuning, line: 178}
  - {threads: 512, items: 15, items_per_vec_load: 1, keys: {op_type_t: plus, offset_size: 8, accum_size: 8}, kind: specialisation, name: sm100_tuning, line: 187}
  - {threads: 512, items: 16, items_per_vec_load: 2, keys: {accum_t: float, op_type_t: plus, offset_size: 4, accum_size: 4}, kind: specialisation, name: sm100_tuning, line: 196}
  - {threads: 640, items: 16, items_per_vec_load: 1, keys: {accum_t: double, op_type_t: plus, offset_size: 4, accum_size: 8}, kind: specialisation, name: sm100_tuning, line: 205}
  - {threads: 224, items: 13, items_by_size: {1: 26, 2: 26, 4: 13, 8: 6, 16: 3}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 368}
  - {threads: 224, items: 13, items_by_size: {1: 26, 2: 26, 4: 13, 8: 6, 16: 3}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 369}
  - {threads: 224, items: 6, items_by_size: {1: 12, 2: 12, 4: 6, 8: 3, 16: 1}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 380}
  - {threads: 224, items: 6, items_by_size: {1: 12, 2: 12, 4: 6, 8: 3, 16: 1}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float32}, kind: selector, name: ReducePassPolicy, line: 381}
  - {threads: 128, items: 11, items_by_size: {1: 22, 2: 22, 4: 11, 8: 5, 16: 2}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float64}, kind: selector, name: ReducePassPolicy, line: 387}
  - {threads: 128, items: 11, items_by_size: {1: 22, 2: 22, 4: 11, 8: 5, 16: 2}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu, accum_t: float64}, kind: selector, name: ReducePassPolicy, line: 388}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 395}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 1, reduce_algorithm: BLOCK_REDUCE_RAKING, load_modifier: LOAD_DEFAULT, keys: {determinism: __gpu_to_gpu}, kind: selector, name: ReducePassPolicy, line: 396}
  - {threads: 512, items: 16, items_per_vec_load: 2, keys: {accum_t: float32, offset_size: 4, accum_size: 4}, kind: selector, name: sm100_tuning_values, line: 232}
  - {threads: 640, items: 16, items_per_vec_load: 1, keys: {accum_t: float64, offset_size: 4, accum_size: 8}, kind: selector, name: sm100_tuning_values, line: 236}
  - {threads: 512, items: 15, items_per_vec_load: 2, keys: {offset_size: 4, accum_size: 8}, kind: selector, name: sm100_tuning_values, line: 240}
  - {threads: 512, items: 15, items_per_vec_load: 1, keys: {offset_size: 8, accum_size: 8}, kind: selector, name: sm100_tuning_values, line: 244}
  - {threads: 256, items: 16, items_by_size: {1: 32, 2: 32, 4: 16, 8: 8, 16: 4}, vec_size: 4, reduce_algorithm: BLOCK_REDUCE_WARP_REDUCTIONS, load_modifier: LOAD_LDG, kind: selector, name: ReducePassPolicy, line: 427}
unread:
- {line: 413, why: the threads or items of this ReducePassPolicy are not constants here}
