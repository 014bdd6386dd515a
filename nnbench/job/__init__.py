"""What a run is asked to do: its cases, its options and its targets."""
