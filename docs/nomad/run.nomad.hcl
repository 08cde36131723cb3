# Runs a shell script under `simbroker run`, on any Mac that has a fitting device free.
# Register it once for each kind of device, and then dispatch scripts to it:
#
#   nomad job run -var class=ios -var os=26 run.nomad.hcl
#   nomad job dispatch simbroker-ios-26 ui-tests.sh

variable "class" {
  default = "ios"
}

variable "os" {
  description = "A version such as 26 or 18.2, or an API level. Empty means any."
  default     = ""
}

locals {
  kind = var.os == "" ? var.class : "${var.class}-${var.os}"
}

job "simbroker" {
  id   = "simbroker-${local.kind}"
  name = "simbroker-${local.kind}"
  type = "batch"

  parameterized {
    payload = "required"
  }

  # node.nomad.hcl keeps this list.
  constraint {
    attribute = "${meta.simbroker_free}"
    operator  = "set_contains"
    value     = local.kind
  }

  group "job" {
    # By default, Nomad runs a script again if it fails or if its Mac falls silent. These three forbid that.
    restart {
      attempts = 0
      mode     = "fail"
    }

    reschedule {
      attempts  = 0
      unlimited = false
    }

    disconnect {
      lost_after = "1h"
      replace    = false
    }

    task "script" {
      driver = "raw_exec"

      # simbroker needs 5 s to end all that the script has started.
      kill_signal  = "SIGTERM"
      kill_timeout = "20s"

      config {
        command = "/bin/sh"
        args    = ["${NOMAD_TASK_DIR}/run.sh"]
      }

      dispatch_payload {
        file = "script.sh"
      }

      env {
        DEVICE_NEED = var.os == "" ? var.class : "${var.class},os=${var.os}"

        # Each job has a new folder. With one workspace, they share devices whatever they check out.
        SIMBROKER_WORKSPACE = "nomad"
      }

      identity {
        env = true
      }

      # One slot. See client.hcl.
      resources {
        cpu    = 1000
        memory = 64
      }

      template {
        destination = "local/run.sh"
        data        = <<-EOF
          started=$NOMAD_ALLOC_DIR/started
          # After a Mac restarts, Nomad starts the tasks that it had again.
          if [ -e "$started" ]; then
            echo "The script was cut short on this Mac, and is not run again." >&2
            exit 1
          fi

          simbroker run --need "$DEVICE_NEED" --label "$NOMAD_JOB_ID" --wait 3s -- \
            sh -c 'touch "$1" && exec sh "$2"' sh "$started" "$NOMAD_TASK_DIR/script.sh" &
          run=$!
          trap 'kill "$run"; wait "$run"; exit' TERM
          wait "$run"
          status=$?
          [ -e "$started" ] && exit "$status"
          trap - TERM

          # What Nomad knew of this Mac was out of date, and the script has not started. Have Nomad stop this
          # task and place the job again. Exiting first would count as the job's result.
          sleep 1
          nomad operator api -X POST "/v1/allocation/$NOMAD_ALLOC_ID/stop?namespace=$NOMAD_NAMESPACE" </dev/null
          sleep 60
          exit "$status"
        EOF
      }
    }
  }
}
