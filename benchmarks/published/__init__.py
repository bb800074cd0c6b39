"""Problems of the field's benchmarks, checked, tuned and exported. The other files are first drafts for GPU MODE's."""
