# Add this to the Nomad client's settings on each Mac. Run the client as the account that owns the devices.

client {
  enabled = true

  # Nomad has no notion of a device slot, so CPU stands in for one. A job takes 1000, and 100 more are for
  # the system job. This is a Mac with a capacity of 2. Nothing is throttled by it.
  cpu_total_compute = 2100
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
