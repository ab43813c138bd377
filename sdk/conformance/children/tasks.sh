#!/bin/sh
# The conformance tasks, written from docs/reference/protocol.md with no SDK and no JSON parser.

send() { printf '%s\n' "$1" >&3; }

# The first value under a key in some JSON, if it is a number or a plain string.
field() {
  found=${2#*\"$1\":}
  found=${found%%[,\}]*}
  found=${found# }
}

answer() { send "{\"type\":\"$1\",\"id\":$id${2:+,$2}}"; }

# Makes a request and leaves the reply's value in $value. A stop may come first.
ask() {
  answer "$1" "\"ref\":1${2:+,$2}"
  while read -r reply <&3; do
    case $reply in '{"type":"reply"'*)
      value=${reply#*'"value":'}
      value=${value%\}}
      return ;;
    '{"type":"stop"'*) stop=$reply ;;
    esac
  done
  exit 1
}

flow() {
  ask load_step '"name":"first"'
  case $value in
    *true*) field result "$value" && first=$found ;;
    *) ask save_step "\"name\":\"first\",\"result\":$attempt" && first=$value ;;
  esac
  ask sleep '"name":"pause","duration":"20ms"'
  case $value in
    *[1-9]*) answer snoozed "\"delay\":$value" ;;
    *) if [ "$attempt" = 1 ]; then answer failed '"error":"try again","delay":0'
       else answer completed "\"result\":[$first,$attempt]"; fi ;;
  esac
}

approval() {
  field timeout "$args" && timeout=$found payloads=
  for nth in 1 2; do
    ask await_signal "\"name\":\"approved\",\"nth\":$nth,\"timeout\":$timeout"
    case $value in
      *timed_out*) answer completed '"result":"timed out"' && return ;;
      *waiting*) field wait "$value" && answer waiting "\"signal\":\"approved\",\"delay\":$found" && return ;;
      *) field payload "$value" && payloads=${payloads:+$payloads,}$found ;;
    esac
  done
  answer completed "\"result\":[$payloads]"
}

run() {
  case $kind in
    noop) answer completed ;;
    echo) answer completed "\"result\":$args" ;;
    describe) answer completed "\"result\":$frame" ;;
    fail) answer failed '"error":"boom"' ;;
    fatal) answer failed '"error":"no such customer","fatal":true' ;;
    chatter) echo '{"type":"completed","id":0}' && answer completed ;;
    retry_once)
      if [ "$attempt" = 1 ]; then answer failed '"error":"try again","delay":"10ms"'
      else answer completed "\"result\":$attempt"; fi ;;
    snooze_once)
      ask load_checkpoint
      if [ "$value" = null ]; then ask save_checkpoint '"checkpoint":"snoozed"' && answer snoozed '"delay":0.01'
      else answer completed "\"result\":$attempt"; fi ;;
    crash_once)
      [ "$attempt" = 1 ] && exit 3
      answer completed "\"result\":$attempt" ;;
    spin)
      answer progress '"fraction":0.5,"message":"spinning"'
      ask save_checkpoint '"checkpoint":"started"'
      case $stop in '') read -r stop <&3 ;; esac
      answer stopped '"error":"in spin"' ;;
    hang)
      sleep 600 3>&- &
      ask save_checkpoint "\"checkpoint\":$!"
      wait ;;
    gather) ask parents && answer completed "\"result\":$value" ;;
    spawn)
      ask enqueue "\"jobs\":[{\"kind\":\"echo\",\"queue\":$queue,\"args\":{\"parent\":$id}}]"
      field id "$value" && answer completed "\"result\":$found" ;;
    flow | approval) "$kind" ;;
    *) answer unknown_kind ;;
  esac
}

send '{"type":"hello","protocol":1}'
while read -r frame <&3; do
  case $frame in '{"type":"job",'*)
    head=${frame%%'"args":'*}
    args=${frame#*'"args":'}
    args=${args%\}}
    field id "$head" && id=$found
    field attempt "$head" && attempt=$found
    field queue "$head" && queue=$found
    field kind "$head" && kind=${found#\"} && kind=${kind%\"}
    stop=
    run ;;
  esac
done
