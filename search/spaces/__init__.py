"""What steers a search: CCCL's tunings, profiles, and the limits of the card."""
