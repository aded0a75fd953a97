#!/bin/sh
# Builds the real Dockerfile, starts the daemon from the image, and optimizes a model with it.
# It needs root, but no Docker engine and no image registry: the base is a fresh minimal Debian.
# BASE=IMAGE uses that one instead.
set -eu

work=$(mktemp -d)
daemon=
alone=
trap '[ -z "$daemon" ] || kill "$daemon"; [ -z "$alone" ] || umount "$work/net"; rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

store() {
    $alone buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs "$@"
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

# The image listens on every address, so it runs in a network of its own, which nothing can reach.
touch "$work/net"
unshare --net="$work/net" ip link set lo up
alone="nsenter --net=$work/net"
unset http_proxy

inside() {
    store run "$container" -- sh -c "$1"
}

inside "echo \$\$; exec $command" >"$work/pid" 2>"$work/log" &
for _ in $(seq 100); do
    ! grep -q '"event":"listening"' "$work/log" || break
    sleep 0.2
done
daemon=$(cat "$work/pid")
token=$(sed -n 's|.*"token":"\([0-9a-f]*\)".*|\1|p' "$work/log")
[ -n "$token" ] || { cat "$work/log"; exit 1; }

set -x
[ "$(stat -c %u "/proc/$daemon")" = 10001 ]
inside "$health"
model=tests/fixtures/exports/bert.t457-sdpa/model.onnx
[ "$($alone curl -sS -o /dev/null -w '%{http_code}' 127.0.0.1:8080/jobs)" = 401 ]
$alone curl -sS --fail-with-body --oauth2-bearer "$token" --data-binary "@$model" 127.0.0.1:8080/optimize -o "$work/served.onnx"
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
