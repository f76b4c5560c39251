# shellcheck shell=bash
# Runs named steps, and closes with their count when the script ends. A script that another one
# calls adds to its caller's count. Source common.sh first.

# shellcheck disable=SC2154 # common.sh sets root.
logs=$root/build/logs
mkdir -p "$logs"

# step NAME COMMAND...: prints the result and duration, and the output if the command fails. Exit
# status 77 means skipped, and the last line of output then says why. A failure stops nothing, and
# a step is ended after $STEP_LIMIT seconds (default 600).
step() {
	local name=$1 log=$logs/${1//[^[:alnum:]]/-}.log start=$SECONDS status=0 result

	shift
	timeout --verbose --foreground -k 5 "${STEP_LIMIT:-600}" "$@" </dev/null >"$log" 2>&1 ||
		status=$?
	case $status in
	0) result=PASS ;;
	77) result=SKIP name="$name ($(tail -n 1 "$log"))" ;;
	*)
		result=FAIL name="$name (exit status $status; output in $log)"
		tail -n 300 "$log"
		;;
	esac
	printf '%s %4d s  %s\n' "$result" $((SECONDS - start)) "$name" | tee -a "$WEFT_RESULTS"
}

close_steps() {
	local status=$? passed failed skipped

	((status == 0)) || echo "FAIL ${0##*/} stopped early with exit status $status" >>"$WEFT_RESULTS"
	passed=$(grep -c ^PASS "$WEFT_RESULTS" || true)
	failed=$(grep -c ^FAIL "$WEFT_RESULTS" || true)
	skipped=$(grep -c ^SKIP "$WEFT_RESULTS" || true)
	printf '\nFinished in %d s.\n' "$SECONDS"
	grep ^FAIL "$WEFT_RESULTS" || true
	rm -f "$WEFT_RESULTS"
	if ((skipped > 0)); then
		echo "$passed passed, $failed failed, $skipped skipped"
	else
		echo "$passed passed, $failed failed"
	fi
	exit $((failed > 0))
}

if [[ -z ${WEFT_RESULTS:-} ]]; then
	WEFT_RESULTS=$(mktemp)
	export WEFT_RESULTS
	trap close_steps EXIT
fi
