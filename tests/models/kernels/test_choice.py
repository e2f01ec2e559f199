import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from beamchat import Chatbot, ModelError, UsageError
from beamchat.models import kernels
from beamchat.models.kernels.choice import choose_backend, usable_cores


@pytest.fixture
def not_built(monkeypatch):
    monkeypatch.delattr(kernels, "_native", raising=False)
    monkeypatch.setitem(sys.modules, "beamchat.models.kernels._native", None)


def test_without_the_c_kernels_auto_says_so_once_and_uses_torch(not_built, tiny_model, caplog):
    bot = Chatbot.load(tiny_model, device="cpu")
    assert {bot.generate("hi", max_new_tokens=2).backend for _ in range(2)} == {"torch-cpu"}
    assert caplog.text.count("C compiler") == 1


def test_without_the_c_kernels_native_fails(not_built):
    with pytest.raises(ModelError, match="not built"):
        choose_backend("native", "auto", None, print)


def test_a_variable_forces_an_instruction_set(monkeypatch):
    monkeypatch.setenv("BEAMCHAT_ISA", "portable")
    assert choose_backend("native", "auto", None, print).name == "native-portable"
    monkeypatch.setenv("BEAMCHAT_ISA", "mmx")
    with pytest.raises(ModelError, match=r"'mmx'.*portable"):
        choose_backend("native", "auto", None, print)


@pytest.mark.skipif(sys.platform == "darwin", reason="may have the device")
def test_an_absent_device_is_refused():
    with pytest.raises(ModelError, match="no mps device"):
        choose_backend("auto", "mps", None, print)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "native", "device": "cuda"},
        {"quantize": "int8", "device": "cuda"},
        {"quantize": "int8", "backend": "torch"},
    ],
)
def test_what_cannot_run_together_is_refused(tiny_model, options):
    with pytest.raises(UsageError, match="not"):
        Chatbot.load(tiny_model, **options)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "fs/cgroup/cpu/cpu.cfs_period_us": "1000"}, 8),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "500", "fs/cgroup/cpu/cpu.cfs_period_us": "1000"}, 1),
        (
            {
                f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}"
                for n in range(8)
            },
            4,
        ),
    ],
)
def test_threads_respect_affinity_quotas_and_shared_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(("printed", "cores"), [(b"6\n10\n", 6), (b"4\n", 4)])
def test_a_mac_gets_a_thread_for_each_performance_core(monkeypatch, printed, cores):
    def sysctl(command, **_):
        assert command[-2:] == ["hw.perflevel0.physicalcpu", "hw.physicalcpu"]
        return subprocess.CompletedProcess(command, 0, printed)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", sysctl)
    assert usable_cores() == cores


@pytest.mark.skipif(
    not Path("/proc/cpuinfo").exists() or platform.machine() not in ("x86_64", "AMD64"),
    reason="compares with Linux's list for x86",
)
def test_the_instruction_sets_are_those_that_the_system_lists():
    from beamchat.models.kernels import _native

    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": "avx512bw avx512dq avx512vl avx512_vnni", "avx2": "avx2 fma f16c"}
    expected = [name for name, needed in needs.items() if flags >= set(needed.split())]
    assert _native.instruction_sets() == (*expected, "portable")
