#!/usr/bin/env bash
# The exec worker's command. tasks.py says what each kind does. It needs bash 5.
set -eu
read -r args
run=$CHAOS_WORKER/$$.$EPOCHREALTIME
note() { echo "$1 ${args//[^0-9]/} $PGRONDO_JOB_ID $run $EPOCHREALTIME" >>"$CHAOS_WORKER.runs"; }

note start
case $PGRONDO_KIND:$PGRONDO_ATTEMPT in
  flaky:1) exit 1 ;;
  slow:1 | hang:*) sleep 3600 ;;
  loud:*) head -c 524288 /dev/zero | tr '\0' x | fold -w 4095 >&2 ;;
  gated:*) until [[ -e gate-${args//[^0-9]/} ]]; do sleep 0.05; done ;;
esac
note end
printf %s "$run"
