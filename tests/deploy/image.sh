#!/bin/sh
# Builds the real Dockerfile, starts the daemon from the image, and optimizes a model with it.
# It needs root, but no Docker engine and no image registry: the base is a fresh minimal Debian.
# BASE=IMAGE uses that one instead.
set -eu

work=$(mktemp -d)
daemon=
trap '[ -z "$daemon" ] || kill "$daemon"; rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

store() {
    buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs "$@"
}

if [ -z "${BASE:-}" ]; then
    debootstrap --variant=minbase bookworm "$work/base" >/dev/null
    # The build downloads over HTTPS, so it must trust what this machine trusts.
    [ ! -d /usr/local/share/ca-certificates ] || cp -r /usr/local/share/ca-certificates "$work/base/usr/local/share"
    scratch=$(store from scratch)
    store add -q "$scratch" "$work/base" /
    store commit -q --rm "$scratch" localhost/base >/dev/null
    BASE=localhost/base
fi
store bud -q --build-arg BASE="$BASE" -t localhost/onnxfuse . >"$work/build.log" 2>&1 \
    || { tail -n 40 "$work/build.log"; exit 1; }

setting() {
    store inspect --type image --format "$1" localhost/onnxfuse
}
command=$(setting '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}{{range .Docker.Config.Cmd}}{{.}} {{end}}')
health=$(setting '{{index .Docker.Config.Healthcheck.Test 1}}')
container=$(store from localhost/onnxfuse)

inside() {
    store run -e ONNXFUSE_LISTEN="127.0.0.1:${port:-0}" "$container" -- sh -c "$1"
}

inside "echo \$\$; exec $command" >"$work/pid" 2>"$work/log" &
for _ in $(seq 100); do
    port=$(sed -n 's|.*"url":"http://127.0.0.1:\([0-9]*\)".*|\1|p' "$work/log")
    [ -z "$port" ] || break
    sleep 0.2
done
daemon=$(cat "$work/pid")
[ -n "$port" ] || { cat "$work/log"; exit 1; }

set -x
[ "$(stat -c %u "/proc/$daemon")" = 10001 ]
inside "$health"
model=tests/fixtures/exports/bert.t457-sdpa/model.onnx
curl -sS --fail-with-body --data-binary "@$model" "127.0.0.1:$port/optimize" -o "$work/served.onnx"
cp "$model" "/proc/$daemon/root/data/in.onnx"
inside 'onnxfuse optimize /data/in.onnx -o /data/out.onnx --verify require'
cmp "$work/served.onnx" "/proc/$daemon/root/data/out.onnx"

kill "$daemon"
daemon=
wait $!
grep -q '"event":"stopped"' "$work/log"
# Outside the volume the daemon's user wrote nothing, so a read-only root will do.
[ -z "$(find "$(store mount "$container")" -user 10001 ! -path '*/data')" ]
set +x
echo "image: 1 passed, 0 failed"
