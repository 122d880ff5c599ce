"""A stand-in for `migraphx-driver`, in the output format and with the failure modes of each version.

Its times are constants for tests to assert on. They measure nothing.
"""

import json
import os
import signal
import sys
import time

MINOR = {
    "5.7": 7,
    "6.0": 8,
    "6.1": 9,
    "6.2": 10,
    "6.3": 11,
    "6.4": 12,
    "7.0": 13,
    "7.1": 14,
    "7.2": 15,
    "dev": 16,
}
GEMM_MS = {"ck": 1.0, "rocblas": 2.0, "hipblaslt": 1.5, "mlir": 1.25}
POINTWISE_MS, PACK_MS, LAUNCH_MS = 0.5, 0.25, 0.125
BERT_KS = (768, 3072)

_LIST_FLAGS = {"--input-dim", "--fill0", "--fill1", "--load-arg"}
_SINCE = {"--bf16": 12, "--detailed": 10, "--compiled-model": 13, "--load-arg": 13, "--debug-symbols": 16}
_VALUE_FLAGS = {"--batch", "-n", "-o", "--compiled-model"}
_FLAGS = {
    "--onnx",
    "--gpu",
    "--ref",
    "--fp16",
    "--int8",
    "--exhaustive-tune",
    *_SINCE,
    *_LIST_FLAGS,
    *_VALUE_FLAGS,
}


def install(folder, rocm="7.2", arch="gfx90a", fault="", branch=False):
    """Writes a `migraphx-driver` and a `rocminfo` into the folder. `branch` adds the two unreleased switches."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"minor": MINOR[rocm], "arch": arch, "fault": fault, "branch": branch, "folder": str(folder)}
    programs = {
        "migraphx-driver": f"import sys\nsys.path.append({os.path.dirname(__file__)!r})\n"  # noqa: PTH120
        f"from driver_double import Driver\nDriver(**{settings!r}).main()\n",
        "rocminfo": f"print({rocminfo_text([(arch, 'Test GPU', '')])!r})\n",
    }
    for name, code in programs.items():
        (folder / name).write_text(f"#!{os.path.realpath(sys.executable)} -S\n{code}")
        (folder / name).chmod(0o755)
    return folder / "migraphx-driver"


def calls(driver):
    """The arguments and MIGRAPHX_ variables of each launch so far."""
    lines = (driver.parent / "calls.jsonl").read_text().splitlines()
    return [call for call in map(json.loads, lines) if call["arguments"][-1] not in ("--version", "--help")]


def rocminfo_text(gpus):
    agents = ["  Name:  A CPU\n  Marketing Name:  A CPU\n  Device Type:  CPU\n"] + [
        f"  Name:    {arch}   \n  Uuid:  GPU-{index}abc\n  Marketing Name:  {name}\n  Vendor Name:  AMD\n"
        f"  Device Type:  GPU\n  Memory Properties:  {memory}\n  ISA Info:\n    ISA 1\n"
        f"      Name:  amdgcn-amd-amdhsa--{arch}:xnack-\n    ISA 2\n      Name:  amdgcn-amd-amdhsa--gfx9-generic\n"
        for index, (arch, name, memory) in enumerate(gpus)
    ]
    return "".join(f"*******\nAgent {number}   \n*******\n{agent}" for number, agent in enumerate(agents, 1))


class Driver:
    def __init__(self, minor, arch, fault, branch, folder):
        self.minor, self.arch, self.fault, self.branch, self.folder = minor, arch, fault, branch, folder
        self.given = {name: value for name, value in os.environ.items() if name.startswith("MIGRAPHX_")}
        self.consumed = {}

    def main(self):
        sys.stdout.reconfigure(line_buffering=True)
        arguments, version = sys.argv[1:], f"MIGraphX Version: 2.{self.minor}.0.abc123"
        with open(f"{self.folder}/calls.jsonl", "a") as file:  # noqa: PTH123
            file.write(json.dumps({"arguments": arguments, "switches": self.given}) + "\n")
        if arguments == ["--version"]:
            return self.say(version)
        if arguments[-1] == "--help":
            return print(*(flag for flag in _FLAGS if self.minor >= _SINCE.get(flag, 0)))
        if self.minor >= 9:
            self.say(f"Running [ {version} ]: {' '.join(sys.argv)}")
        if self.minor in (11, 12):
            print(*(f"{name}={value}" for name, value in self.given.items()), sep="\n")
        if flags := self.parse(arguments[1:]):
            self.say(f"Reading: {flags['file']}")
            getattr(self, arguments[0])(flags)
        for name, value in self.given.items() if self.minor >= 13 else ():
            self.say(
                f"{name}={value}\\ "
                if name in self.consumed
                else f"Unused environment variable: {name}={value}"
            )
        if self.minor >= 9:
            self.say(f"[ {version} ] Complete{'(0.5s)' * (self.minor >= 13)}: {' '.join(sys.argv)}")
        return None

    def say(self, text):
        if self.minor >= 16:
            print(f"2026-01-02 03:04:05.678901 [INFO] [src/driver/main.cpp:1] {text}", file=sys.stderr)
        else:
            print(text)

    def abort(self, reason):
        print(
            f"terminate called after throwing an instance of 'migraphx::exception'\n  what():  {reason}",
            file=sys.stderr,
        )
        self.die(signal.SIGABRT)

    def die(self, number):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), number)

    def parse(self, words):
        flags, current = {}, "file"
        for word in words:
            if word in _FLAGS and self.minor >= _SINCE.get(word, 0):
                flags.setdefault(word, [])
                current = word if word in _LIST_FLAGS | _VALUE_FLAGS else "file"
            elif current in _LIST_FLAGS:
                flags[current].append(word)
            elif current != "file" or os.path.exists(word):  # noqa: PTH110
                flags[current], current = word, "file"
            else:
                print(
                    f"error: Invalid input to '<input file> [std::string]'\n       Path does not exist: {word}\n"
                )
                return None
        return flags

    def switch(self, name, first=7, last=99, truthy=True):
        value = self.given.get(f"MIGRAPHX_{name}", "") if first <= self.minor <= last else ""
        if truthy and value not in ("1", "enable", "enabled", "yes", "true"):
            return ""
        self.consumed[f"MIGRAPHX_{name}"] = value
        return value

    def provider(self, k, flags):
        large_k = self.branch and k > 2048 and self.switch("USE_LARGE_K")
        no_mlir = self.switch("DISABLE_MLIR", first=8)
        has_ck = self.fault != "built-without-ck"
        if (
            has_ck
            and self.switch("ENABLE_CK")
            and ("--fp16" in flags or "--int8" in flags or "gemm" in flags["file"])
            and (k <= 2048 or large_k)
        ):
            return "ck"
        if self.switch("ENABLE_MLIR", last=7):
            return "mlir"
        forced = "dot" in self.switch("MLIR_USE_SPECIFIC_OPS", first=8, truthy=False)
        if not no_mlir and (forced or (self.minor >= 10 and k <= 1024)):
            return "mlir"
        if self.minor == 12 and self.arch == "gfx90a":
            return "hipblaslt" if self.switch("SET_GEMM_PROVIDER") else "rocblas"
        default = "hipblaslt" if self.minor >= 12 and self.arch == "gfx942" else "rocblas"
        chosen = self.switch("SET_GEMM_PROVIDER", first=12, truthy=False) or default
        return "hipblaslt" if self.switch("ENABLE_HIPBLASLT_GEMM", 11, 11) else chosen

    def build(self, flags):
        shapes = {}
        for word in flags.get("--input-dim", []):
            if word.startswith("@"):
                sizes = shapes.setdefault(word[1:], [])
            else:
                sizes.append(1 if self.fault == "default-shapes" else int(word))
        if "input_ids" in shapes and "input_ids" not in flags.get("--fill1", []) + flags.get("--fill0", []):
            self.abort("gather.hpp:121: operator(): Gather: Out of bounds index detected.")
        quant, kernels = "quant_" * ("--int8" in flags), []
        fused = not (self.branch and self.switch("DISABLE_CK_FUSION"))
        names = {
            "ck": "ck_gemm_add_kernel" if fused else "ck_gemm_kernel",
            "mlir": f"mlir_{quant}dot",
            "rocblas": f"gpu::{quant}gemm",
            "hipblaslt": f"gpu::hip_{quant}gemm",
        }
        for k in [shapes["a"][-1]] if "a" in shapes else BERT_KS:
            provider = self.provider(k, flags)
            kernels.append([names[provider], GEMM_MS[provider]])
            if provider == "ck" and self.fault == "ck-aborts" and "a" not in shapes:
                self.abort("compile_ops.cpp:1: benchmark: No valid tuned compilation for gpu::ck_gemm")
            if provider == "ck" and self.arch.startswith("gfx1"):
                self.abort("compile_ops.cpp:1: add_compiles: No solutions provided for gpu::ck_gemm")
            if quant and provider == "rocblas" and self.minor <= 8:
                kernels.append(["gpu::int8_gemm_pack_b", PACK_MS])
        return {"shapes": shapes, "kernels": [*kernels, ["add_kernel", POINTWISE_MS]]}

    def compile(self, flags):
        if self.fault == "tunes-slowly":
            self.tune_one_more()
        if self.fault == "hangs":
            if os.fork() == 0:  # as the real one starts compiler processes
                with open(f"{self.folder}/child.pid", "w") as file:  # noqa: PTH123
                    file.write(str(os.getpid()))
            time.sleep(120)
        if self.fault == "segfault":
            self.die(signal.SIGSEGV)
        if "--exhaustive-tune" in flags:
            print("Benchmarking gpu::ck_gemm: 32 configs\nWinning GEMM solution: 7 in 0.01 ms")
        program = self.build(flags)
        with open(flags["-o"], "w") as file:  # noqa: PTH123
            json.dump(program, file)

    def tune_one_more(self):
        """Of two problems. A pending one is saved as null, and is never tuned by a compile that loads it."""
        path = self.switch("PROBLEM_CACHE", first=11, truthy=False)
        with open(path) as file:  # noqa: PTH123
            known = {problem["problem"]: solution for problem, solution in json.load(file)}
        todo = [k for k in BERT_KS if k not in known]
        known |= dict(zip(todo, [7, None], strict=False))
        if self.switch("TRACE_BENCHMARKING"):
            with open(path, "w") as file:  # noqa: PTH123
                json.dump([[{"name": "gpu::ck_gemm", "problem": k}, won] for k, won in known.items()], file)
        if None in known.values():
            time.sleep(120)

    def verify(self, flags):
        print(*self.listing(self.build(flags))[0], sep="\n")
        if self.fault == "miscomputes":
            self.say(f"FAILED: {flags['file']}")
            self.say("RMS Error: 0.9")
        elif self.minor >= 9:
            self.say("MIGraphX verification passed successfully.")

    def listing(self, program):
        lines, rows = [], []
        for name, sizes in program["shapes"].items():
            lines.append(f"{name} = @param:{name} -> half_type, {{{', '.join(map(str, sizes))}}}, {{1}}")
            rows.append(("@param", 9.5e-05))
        for index, (name, time_ms) in enumerate(program["kernels"]):
            operator = (
                name if "::" in name else f"gpu::code_object[code_object=64,symbol_name={name},global=64,]"
            )
            lines.append(f"@{index} = {operator}(@9) -> half_type, {{1, 8}}, {{8, 1}}")
            rows.append((name if "::" in name else f"gpu::code_object::{name}", time_ms))
        return [line + ", target_id=0" * (self.minor <= 9) for line in lines], rows

    def perf(self, flags):
        self.switch("TRACE_EVAL")
        if "--onnx" in flags:
            program = self.build(flags)
        elif self.fault == "cannot-load":
            self.abort("ranges.hpp:112: at: Operator not found: ref::quant_dot")
        else:
            with open(flags["file"]) as file:  # noqa: PTH123
                program = json.load(file)
        lines, rows = self.listing(program)
        instructions_ms, groups = sum(time_ms for _, time_ms in rows), {}
        total_ms, batch = sum(time_ms for _, time_ms in program["kernels"]) - LAUNCH_MS, int(flags["--batch"])
        self.say("Running performance report ... ")
        for line, (name, time_ms) in zip(lines, rows, strict=True):
            print(f"{line}: {time_ms:g}ms, 9%")
            groups.setdefault(name, []).append(time_ms)
        if self.fault == "no-summary":
            return
        print("@9 = @return(@0)\nSummary:")
        for name, times in groups.items():
            print(f"{name}: {sum(times):g}ms / {len(times)} = {times[0]:g}ms, 9%")
        print(
            f"\nBatch size: {batch}\nRate: {1000 / total_ms * batch:g}{' inferences' * (self.minor > 7)}/sec"
        )
        if self.fault == "no-total":
            return
        spread = (
            " (Min: 0.1ms, Max: 99ms, Mean: 7ms, Median: 8ms)\nPercentiles (90%, 95%, 99%): (9ms, 9ms, 9ms)"
        )
        print(f"Total time: {total_ms:g}ms{spread * (self.minor >= 12)}")
        print(
            f"Total instructions time: {instructions_ms:g}ms\nOverhead time: 0.01ms, -0.125ms\nOverhead: 0%, -3%"
        )
