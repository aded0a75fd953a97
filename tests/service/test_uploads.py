"""Models of many files, as people pack them, and archives that must be refused."""

import bz2
import gzip
import json
import lzma
import random
import subprocess
import tarfile
import time

import onnx
import pytest
from harness import (
    DECODER,
    ENCODER,
    EXTERNAL,
    PLAIN,
    external_files,
    make_form,
    make_tar,
    make_zip,
    optimize,
    read_files,
    read_tar,
    slow_archive,
    wait_for,
    write_files,
)

COMPANIONS = {
    "config.json": b'{"a": 1}',
    "tokenizer/词 表.txt": b"\xff\x00",
    "empty": b"",
    "d" * 120 + "/" + "f" * 150: b"x",
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    optimize(EXTERNAL, folder / "model.onnx")
    return read_files(folder)


def result_files(answer):
    assert (answer.status, answer.headers["Content-Type"]) == (200, "application/x-tar"), answer.body
    files = read_tar(answer.body)
    return files, json.loads(files.pop("report.json"))


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("tar -C 'my modèl' -cf ../packed .", ""),
        ("tar -czf ../packed 'my modèl'", "my modèl/"),
        ("tar --zstd -cf ../packed 'my modèl'", "my modèl/"),
        ("tar -c 'my modèl' | pzstd -q > ../packed", "my modèl/"),
        ("tar -b 2048 -cf - 'my modèl' | gzip | gzip > ../packed", "my modèl/"),
        ("tar --format=pax -cf ../packed './my modèl'", "my modèl/"),
        ("zip -qr - . > ../packed", "my modèl/"),
        ("zip -qr - . | cat > ../packed", "my modèl/"),
        ("zip -qr0 -fz ../packed.zip . && mv ../packed.zip ../packed", "my modèl/"),
    ],
)
def test_an_archive_comes_back_with_its_layout_and_companions(daemon, tmp_path, expected, command, prefix):
    clutter = {"._model.onnx": b"\0\5\26\7", ".DS_Store": b"", "__MACOSX/my/._model.onnx": b"\0\5\26\7"}
    write_files(tmp_path / "in/my modèl", {**external_files(), **COMPANIONS, **clutter})
    subprocess.run(command, shell=True, check=True, cwd=tmp_path / "in")
    files, report = result_files(daemon.post("/optimize", (tmp_path / "packed").read_bytes()))
    assert files == {prefix + name: content for name, content in {**expected, **COMPANIONS}.items()}
    assert "before" in report


def zip_without_utf8_flag(files, encoding):
    """zipfile flags each name that is not ASCII, so it packs stand-ins, which are then swapped."""
    names = {f"<{number}>".ljust(len(name.encode(encoding)), "_"): name for number, name in enumerate(files)}
    packed = make_zip({stand_in: files[name] for stand_in, name in names.items()})
    for stand_in, name in names.items():
        packed = packed.replace(stand_in.encode(), name.encode(encoding))
    return packed


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
@pytest.mark.parametrize("slash", ["\\", "/"])
def test_a_zip_keeps_its_accents_and_folders_however_it_spells_them(daemon, expected, encoding, slash):
    folder = f"modèle{slash}été{slash}"
    upload = zip_without_utf8_flag({folder: b"", **external_files(folder)}, encoding)
    files, _ = result_files(daemon.post("/optimize", upload))
    assert files == {f"modèle/été/{name}": content for name, content in expected.items()}


@pytest.mark.parametrize(
    ("location", "saved", "is_named"),
    [
        ("weights.data", "Weights.DATA", True),
        ("mod\u00e8le.data", "mode\u0300le.data", True),
        ("E\u0301te\u0301/w.data", "\u00e9t\u00e9/w.data", True),
        (".\\weights\\0.data", "weights/0.data", True),
        ("weights/0.data", "weights/1.data", False),
    ],
)
def test_a_data_file_that_only_another_system_would_find_is_named(daemon, location, saved, is_named):
    model = onnx.load(EXTERNAL, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = location if entry.key == "location" else entry.value
    upload = {"a/model.onnx": model.SerializeToString(), f"a/{saved}": external_files()["model.onnx.data"]}
    answer = daemon.post("/optimize", *make_form(upload))
    assert (answer.problem, f"'{saved}'" in answer.json["detail"]) == ((422, "missing_data"), is_named)


def test_curl_sends_a_form_and_tar_reads_the_answer(daemon, tmp_path, expected):
    command = f"curl -sS --fail-with-body -F a=@model.onnx.data -F a=@model.onnx {daemon.url}/optimize"
    subprocess.run(f"{command} | tar -x -C {tmp_path}", shell=True, check=True, cwd=EXTERNAL.parent)
    assert set(read_files(tmp_path).items()) > set(expected.items())


def test_a_form_keeps_folders_and_empty_files_however_it_is_split(daemon, expected):
    body, headers = make_form({**COMPANIONS, **external_files("onnx/")})
    chance = random.Random(1)
    cuts = sorted({*range(1200), *chance.sample(range(len(body)), 200), len(body)})
    pieces = (body[start:end] for start, end in zip(cuts, cuts[1:], strict=False))
    files, _ = result_files(daemon.post("/optimize", pieces, headers))
    assert files == {**COMPANIONS, **{"onnx/" + name: content for name, content in expected.items()}}


def test_one_plain_model_gives_one_plain_model(daemon, optimized_plain):
    assert daemon.post("/optimize", *make_form({"Mö del": PLAIN.read_bytes()})).body == optimized_plain
    assert daemon.post("/optimize", gzip.compress(PLAIN.read_bytes())).body == optimized_plain
    files, _ = result_files(daemon.post("/optimize", PLAIN.read_bytes(), {"Accept": "application/x-tar"}))
    assert files == {"model.onnx": optimized_plain}


def test_a_form_may_hold_an_archive(daemon, expected):
    assert result_files(daemon.post("/optimize", *make_form({"m.zip": make_zip(external_files())})))[0] == expected


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model", "weights.pb", "caf\udce9.onnx"])
def test_the_model_is_found_whatever_its_name(daemon, optimized_plain, name):
    upload = make_tar({name: PLAIN.read_bytes(), "README": b"hello"})
    assert result_files(daemon.post("/optimize", upload))[0] == {name: optimized_plain, "README": b"hello"}


def test_each_of_several_models_has_a_report(daemon):
    upload = {"encoder.onnx": ENCODER.read_bytes(), "decoder.onnx": DECODER.read_bytes()}
    files, report = result_files(daemon.post("/optimize", make_zip(upload)))
    assert report["schema"] == 1
    assert {model["path"]: model["after"]["bytes"] for model in report["models"]} == {
        name: len(files[name]) for name in upload
    }


def test_one_bad_model_fails_the_job_by_name(daemon):
    upload = {"encoder.onnx": ENCODER.read_bytes(), "x/decoder.onnx": DECODER.read_bytes()[:9000]}
    answer = daemon.post("/optimize", make_tar(upload))
    assert answer.problem == (422, "invalid_model")
    assert answer.json["detail"].startswith("x/decoder.onnx: ")


def test_a_users_own_report_is_not_lost(daemon):
    upload = {"m.onnx": PLAIN.read_bytes(), "report.json": b"mine", "report.json.1": b"also mine"}
    files, _ = result_files(daemon.post("/optimize", make_tar(upload)))
    assert (files["report.json.2"], files["report.json.1"]) == (b"mine", b"also mine")


def special(kind, target="m.onnx"):
    member = tarfile.TarInfo("other")
    member.type, member.linkname = kind, target
    return member


MODEL = {"m.onnx": PLAIN.read_bytes()}
TWO = make_tar({**MODEL, "second.txt": b"text"})
SECOND = TWO.index(b"second.txt")
REFUSED = {
    "parent": (make_tar({**MODEL, "a/../../../escaped": b""}), "invalid_path"),
    "parent in a zip": (make_zip({**MODEL, "../escaped": b""}), "invalid_path"),
    "absolute": (make_tar({**MODEL, "/escaped": b""}), "invalid_path"),
    "symbolic link": (make_tar(MODEL, special(tarfile.SYMTYPE)), "invalid_path"),
    "hard link to nothing": (make_tar(MODEL, special(tarfile.LNKTYPE, "absent")), "invalid_path"),
    "hard link to outside": (make_tar(MODEL, special(tarfile.LNKTYPE, "../upload/model.onnx")), "invalid_path"),
    "hard link to a folder": (make_tar(MODEL, special(tarfile.LNKTYPE, ".")), "invalid_path"),
    "pipe": (make_tar(MODEL, special(tarfile.FIFOTYPE)), "invalid_path"),
    "twice": (make_tar({**MODEL, "./m.onnx": b""}), "invalid_path"),
    "file as folder": (make_tar({**MODEL, "m.onnx/a": b""}), "invalid_path"),
    "too deep": (make_tar({**MODEL, "a/" * 40 + "b": b""}), "invalid_path"),
    "too long": (make_tar({**MODEL, "a" * 300: b""}), "invalid_path"),
    "data name taken": (
        make_tar(
            {
                "model.onnx.data": external_files()["model.onnx.data"],
                "a.onnx": EXTERNAL.read_bytes(),
                "a.onnx.data": b"",
            }
        ),
        "invalid_path",
    ),
    "cut tar": (make_tar(MODEL)[:20000], "invalid_archive"),
    "cut tar.gz": (make_tar(MODEL, mode="w:gz")[:20000], "invalid_archive"),
    "cut zip": (make_zip(MODEL)[:20000], "invalid_archive"),
    "tar cut between files": (TWO[:SECOND], "invalid_archive"),
    "tar with a zeroed header": (TWO[:SECOND] + bytes(512) + TWO[SECOND + 512 :], "invalid_archive"),
    "two tars": (make_tar(MODEL) + make_tar({"a": b"b"}), "invalid_archive"),
    "gzip's second member damaged": (gzip.compress(TWO) + b"\x1e" + gzip.compress(bytes(512))[1:], "invalid_archive"),
    "compressed three times": (gzip.compress(bz2.compress(gzip.compress(TWO))), "invalid_archive"),
    "no files": (make_tar({}), "no_model"),
    "no model": (make_tar({"config.json": b"{}"}), "no_model"),
    "checkpoint": (make_zip({"archive/data.pkl": b"\x80\x02", "archive/version": b"3"}), "no_model"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused_and_leaves_nothing(daemon, case):
    upload, code = REFUSED[case]
    answer = daemon.post("/optimize", upload)
    assert answer.problem == (422, code)
    wait_for(lambda: not (daemon.data / "jobs" / answer.headers["Onnxfuse-Job"]).exists())
    assert not list(daemon.folder.rglob("escaped"))


CODECS = {
    "gzip": lambda data: gzip.compress(data, 0),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: subprocess.check_output(["zstd", "-c"], input=data),
}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("content", [MODEL["m.onnx"], make_tar(MODEL) + bytes(1 << 20)], ids=["model", "padded tar"])
def test_compression_is_undone_and_its_checksum_counts(daemon, optimized_plain, codec, content):
    packed = CODECS[codec](content)
    assert optimized_plain in daemon.post("/optimize", packed).body
    at = min(len(packed), len(MODEL["m.onnx"])) * 3 // 4
    changed = packed[:at] + bytes([packed[at] ^ 0x40]) + packed[at + 1 :]
    for damaged in (changed, packed[:-3]):
        assert daemon.post("/optimize", damaged).problem == (422, "invalid_archive")


def test_a_second_name_of_a_file_is_kept(daemon, tmp_path):
    write_files(tmp_path, {"blob": b"{}", "snapshot/m.onnx": PLAIN.read_bytes()})
    for name in ("a.json", "b.json"):
        (tmp_path / "snapshot" / name).symlink_to("../blob")
    upload = subprocess.check_output(["tar", "-ch", "-C", tmp_path / "snapshot", "."])
    files, _ = result_files(daemon.post("/optimize", upload))
    assert files["a.json"] == files["b.json"] == b"{}"


def test_gzip_inside_gzip_stays_within_the_time_limit(serve):
    empty_members = gzip.compress(gzip.compress(b"") * 500_000)
    daemon, started = serve(max_job_time="200ms"), time.monotonic()
    assert daemon.post("/optimize", empty_members * 200).problem == (422, "time_limit")
    assert time.monotonic() - started < 20


@pytest.mark.parametrize(
    ("content_type", "disposition", "name"),
    [
        ("boundary=edge; charset=utf-8", "name=f; filename=a b.txt ", "a b.txt"),
        ('charset=utf-8;Boundary="edge"', 'name="filename=x; y"; FILENAME="a;\\"b.txt"', 'a;"b.txt'),
        ("boundary=edge", "filename=\"=?utf-8?B?w6k=?=\"; filename*=utf-8''%C3%A9.txt", "é.txt"),
    ],
)
def test_a_form_is_read_however_its_client_spells_it(daemon, content_type, disposition, name):
    first = f"preamble\r\n--edge \r\ncontent-disposition: form-data; {disposition}\r\n\r\n\r\n--edg\r\n"
    headers = {"Content-Type": f"multipart/form-data; {content_type}"}
    files, _ = result_files(daemon.post("/optimize", first.encode() + make_form(MODEL)[0] + b"epilogue", headers))
    assert files[name] == b"\r\n--edg"


def test_a_bad_form_is_refused(daemon):
    body, headers = make_form(MODEL)
    field = b'--edge\r\nContent-Disposition: form-data; name="target"\r\n\r\ncuda\r\n'
    assert daemon.post("/jobs", body[:-2000], headers).problem == (400, "bad_request")
    assert daemon.post("/jobs", b"no parts", headers).problem == (400, "bad_request")
    assert daemon.post("/jobs", body, {"Content-Type": "multipart/form-data"}).problem == (400, "bad_request")
    assert "query string" in daemon.post("/jobs", field + body, headers).json["detail"]
    assert daemon.post("/jobs", *make_form({"../escaped": b"x"})).problem == (422, "invalid_path")


def test_an_xz_dictionary_counts_as_memory(serve, optimized_plain):
    def packed(dictionary):
        coder = {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": dictionary}
        return lzma.compress(PLAIN.read_bytes(), filters=[coder])

    daemon = serve(max_job_memory="32MiB")
    assert daemon.post("/optimize", packed(8 << 20)).body == optimized_plain
    assert daemon.post("/optimize", packed(32 << 20)).problem == (422, "unpack_limit")


def test_unpacking_stops_at_its_limits(serve):
    daemon = serve(max_unpacked="8MiB", max_files=3)
    many = {str(number): b"x" for number in range(4)}
    folders = [tarfile.TarInfo(f"{number}/") for number in range(99)]
    for folder in folders:
        folder.type = tarfile.DIRTYPE
    bare = gzip.compress(b"x" * (9 << 20))
    deep = make_tar({**MODEL, "a/b/c/d/file": b""})
    linked = make_tar({"m.onnx": bytes(5 << 20)}, special(tarfile.LNKTYPE))
    slow = (slow_archive(9, "zeros"), slow_archive(9))
    for upload in (*slow, bare, make_zip(many), make_tar(MODEL, *folders), deep, linked):
        assert daemon.post("/optimize", upload).problem == (422, "unpack_limit")
    assert daemon.post("/optimize", *make_form(many)).problem == (422, "unpack_limit")
    assert daemon.post("/optimize", slow_archive(7, "zeros")).status == 200
