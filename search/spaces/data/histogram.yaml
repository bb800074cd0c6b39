# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: histogram
source: cub/device/dispatch/tuning/tuning_histogram.cuh
specialisations: {sm100: 2, sm90: 2}
parameters:
  threads: {type: int, range: {min: 448, max: 960}, from: observed}
  items: {type: int, range: {min: 10, max: 12}, from: observed}
  load_modifier: {type: enum, values: [LOAD_CA, LOAD_DEFAULT, LOAD_LDG], from: observed}
  mem_preference: {type: enum, values: [SMEM], from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_DIRECT], from: observed}
  rle_compress: {type: bool, values: [false, true], from: observed}
  use_work_stealing: {type: bool, values: [false], from: observed}
  pixels_per_thread: {type: int, range: {min: 10, max: 12}, from: observed}
  vec_size: {type: int, range: {min: 4, max: 4}, from: observed}
  init_kernel_pdl_trigger_max_bins: {type: int, range: {min: 2048, max: 2048}, from: observed}
reference_tunings:
  sm90:
  - {threads: 768, items: 12, load_modifier: LOAD_LDG, mem_preference: SMEM, load_algorithm: BLOCK_LOAD_DIRECT, rle_compress: false, use_work_stealing: false, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, primitive_sample: 'yes', sample_size: 1}, kind: specialisation, name: sm90_tuning, line: 129}
  - {threads: 960, items: 10, load_modifier: LOAD_DEFAULT, mem_preference: SMEM, load_algorithm: BLOCK_LOAD_DIRECT, rle_compress: true, use_work_stealing: false, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, primitive_sample: 'yes', sample_size: 2}, kind: specialisation, name: sm90_tuning, line: 144}
  - {threads: 768, items: 12, pixels_per_thread: 12, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_LDG, rle_compress: false, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 1}, when: [sample_is_primitive], kind: selector, name: HistogramPolicy, line: 327}
  - {threads: 960, items: 10, pixels_per_thread: 10, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_DEFAULT, rle_compress: true, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 2}, when: [sample_is_primitive, '!(sample_size == 1)'], kind: selector, name: HistogramPolicy, line: 331}
  sm100:
  - {threads: 928, items: 12, rle_compress: false, use_work_stealing: false, mem_preference: SMEM, load_modifier: LOAD_CA, load_algorithm: BLOCK_LOAD_DIRECT, vec_size: 4, keys: {is_even: 'true', num_channels: 1, num_active_channels: 1, counter_size: 4, primitive_sample: 'yes', sample_size: 1}, kind: specialisation, name: sm100_tuning, line: 170}
  - {threads: 448, items: 12, rle_compress: false, use_work_stealing: false, mem_preference: SMEM, load_modifier: LOAD_LDG, load_algorithm: BLOCK_LOAD_DIRECT, vec_size: 4, keys: {is_even: 'false', num_channels: 1, num_active_channels: 1, counter_size: 4, primitive_sample: 'yes', sample_size: 1}, kind: specialisation, name: sm100_tuning, line: 187}
  - {threads: 928, items: 12, pixels_per_thread: 12, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_CA, rle_compress: false, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 1}, when: [sample_is_primitive, is_even], kind: selector, name: HistogramPolicy, line: 308}
  - {threads: 448, items: 12, pixels_per_thread: 12, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_LDG, rle_compress: false, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 1}, when: [sample_is_primitive, '!(is_even)'], kind: selector, name: HistogramPolicy, line: 313}
  - {threads: 768, items: 12, pixels_per_thread: 12, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_LDG, rle_compress: false, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 1}, when: [sample_is_primitive], kind: selector, name: HistogramPolicy, line: 327}
  - {threads: 960, items: 10, pixels_per_thread: 10, vec_size: 4, load_algorithm: BLOCK_LOAD_DIRECT, load_modifier: LOAD_DEFAULT, rle_compress: true, mem_preference: SMEM, use_work_stealing: false, init_kernel_pdl_trigger_max_bins: 2048, keys: {num_channels: 1, num_active_channels: 1, counter_size: 4, sample_size: 2}, when: [sample_is_primitive, '!(sample_size == 1)'], kind: selector, name: HistogramPolicy, line: 331}
unread:
- {line: 337, why: the threads or items of this HistogramPolicy are not constants here}
