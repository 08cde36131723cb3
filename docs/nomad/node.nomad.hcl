# Runs on every Mac. It tells Nomad what is free there, and runs `simbroker gc`.
#
#   nomad job run node.nomad.hcl

variable "kernel" {
  description = "Run on the nodes with this kernel."
  default     = "darwin"
}

job "simbroker-node" {
  type = "system"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = var.kernel
  }

  group "simbroker" {
    # Keep trying, as after a mistake in config.json.
    restart {
      attempts = 100
      interval = "10m"
      delay    = "5s"
      mode     = "delay"
    }

    # Keeps the node's simbroker_free true. It is a list such as "android,android-35,ios,ios-18,ios-18.2".
    task "advertise" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      config {
        command = "/bin/sh"
        args    = ["${NOMAD_TASK_DIR}/advertise.sh"]
      }

      identity {
        env = true
      }

      resources {
        cpu    = 50
        memory = 64
      }

      template {
        destination = "local/advertise.sh"
        data        = <<-EOF
          advertise() {
            nomad node meta apply -node-id "$NODE_ID" "simbroker_free=$1"
          }
          # With nobody to keep it true, the list must not draw jobs here.
          trap 'advertise none' EXIT
          trap 'exit 0' TERM

          simbroker watch --json | jq --raw-output --unbuffered --from-file "$NOMAD_TASK_DIR/free.jq" |
            while read -r free; do
              [ "$free" = "$last" ] || advertise "$free" || exit
              last=$free
            done &
          wait
          exit 1
        EOF
      }

      template {
        destination = "local/free.jq"
        data        = <<-EOF
          [(.classes[] | select(.free > 0) | .class) as $class
            | [.devices[] | select(.class == $class)]
            | if any(.origin | IN("lent", "declared")) then
                .[] | select(.in_pool and .claim_id == null and .set_aside_until == null)
              else
                # Devices are made on demand. Any that is there, held or not, shows that its OS is installed.
                {}, (.[] | select(.os | IN("iOS", "Android")))
              end
            | $class, "\($class)-\(.version // empty | ., split(".")[0])"]
          | unique
          | if . == [] then "none" else join(",") end
        EOF
      }

      env {
        NODE_ID = "${node.unique.id}"
      }
    }

    task "gc" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do simbroker gc; sleep 60; done"]
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
