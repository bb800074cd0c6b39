"""What steers a search: CCCL's tunings, the values that knobs may take, and the limits of the card."""
