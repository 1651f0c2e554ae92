"""Wide U-Nets on a CPU, without gradients: Winograd convolutions and attention within the cache."""
