#!/bin/sh
# Written by unicox. Builds, checks and times the candidates in this folder, on this machine's first GPU.
#
#   sh run.sh          adds a line to results.txt for each that has none; take that file back to `unicox tune`
#   sh run.sh device   only names the GPU
#
# It needs nvcc. It may be interrupted, and goes on where it was. These variables change it:
#   JOBS        builds at a time, by default one for each core
#   LIMIT       the seconds that a candidate may run, by default 60
#   FLAGS       more options for nvcc, such as -I and -L
#   LIBRARIES   replaces the libraries that a candidate names
CAPABILITY='@CAPABILITY@'
TARGET='@TARGET@'

cd "$(dirname "$0")" || exit 2
trap 'exit 130' HUP INT TERM
JOBS=${JOBS:-$(nproc)}
TAB=$(printf '\t')

stop() { echo "error: $*" >&2; exit 2; }
digest() { cat "$@" | sha256sum | cut -c1-20; }
identify() { digest driver.cpp "${1%/*}/exam.bin" "${1%/*}/plain.cu" "$1"; }
quote() { { grep -i -m3 error "$1" || tail -n3 "$1"; } | tr -c '[:print:]' ' ' | cut -c1-400; }

# Makes a file, unless it is there. One that is cut short never gets its name.
build() {
  made=$1 && shift
  [ -e "$made" ] || { nvcc "$TARGET" -O2 -w --no-device-link $FLAGS "$@" -o "$made.$$" >"$made.log" 2>&1 && mv "$made.$$" "$made"; }
}

case $1 in
  object)
    build "build/$(digest "$2").o" -c "$2" || stop "$2 doesn't compile: $(quote "$made.log")"
    exit ;;
  program)
    libraries=$(sed -n '1,4s|^// Libraries: ||p' "$2")
    build "build/$(identify "$2")" "$2" "build/$(digest "${2%/*}/plain.cu").o" "build/$(digest driver.cpp).o" \
      ${libraries:+${LIBRARIES:-$libraries}}
    exit 0 ;;
esac

command -v nvcc >/dev/null || stop "nvcc is not on the PATH"
mkdir -p build && touch results.txt || exit 2
build "build/device-$(digest driver.cpp)" -DONLY_DEVICE driver.cpp || stop "nvcc fails: $(quote "$made.log")"
device=$("$made") || exit 2
case $device in
  emulation\;*) echo "This is an emulation, so unicox will take none of its results." >&2 ;;
  *\;$CAPABILITY\;*) ;;
  *) stop "these candidates are for compute capability $CAPABILITY, and the GPU is $device" ;;
esac
[ "$1" = device ] && echo "$device" && exit
grep "${TAB}end\$" results.txt | cut -f2 | grep -qvxF "$device" && stop "results.txt is of another GPU than $device"
[ -z "$(tail -c1 results.txt)" ] || echo >>results.txt

# Each workload's first candidate comes before any second one. What didn't build is tried again.
for source in */[0-9]*.cu; do
  [ -e "$source" ] || continue
  grep -Eq "^$(identify "$source")$TAB[^$TAB]*$TAB(exact|wrong|failed)$TAB.*${TAB}end\$" results.txt || echo "$source"
done | sort -t/ -k2,2 -k1,1 >build/waiting
echo "$(wc -l <build/waiting) candidates wait for $device"
[ -s build/waiting ] || exit 0
{ echo driver.cpp; sed 's|/.*|/plain.cu|' build/waiting | sort -u; } | xargs -n1 -P"$JOBS" sh run.sh object || exit 2

# Nothing is built while anything is timed.
rm -f build/wave-* && split -a4 -l$((4 * JOBS)) build/waiting build/wave-
for wave in build/wave-*; do
  xargs -n1 -P"$JOBS" sh run.sh program <"$wave" || exit 2
  for source in $(cat "$wave"); do
    id=$(identify "$source")
    if [ ! -e "build/$id" ]; then
      said=$(quote "build/$id.log") && fields="unbuilt$TAB$TAB$said$TAB"
    elif fields=$(timeout --foreground -k5 "${LIMIT:-60}" "build/$id" "${source%/*}/exam.bin" 2>build/said); then
      said=$(quote build/said)
    else
      case $? in
        124 | 137) said="took longer than ${LIMIT:-60} s" ;;
        *) said="crashed: $(quote build/said)" ;;
      esac
      "build/device-$(digest driver.cpp)" >/dev/null || stop "$source $said, and the GPU no longer answers"
      fields="failed$TAB$TAB$said$TAB"
    fi
    printf '%s\t%s\t%s\tend\n' "$id" "$device" "$fields" >>results.txt
    printf '%s  %s  %s\n' "$source" "$said" "$(sed -n '1s|^// ||p' "$source")"
  done
done
