"""What a log says about the machine and the packages."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, is_normalized_name
from packaging.version import InvalidVersion, Version

from pip_gpu.check.diagnose.log_gpus import gpu_of, names_an_nvidia_gpu, stated_targets
from pip_gpu.check.diagnose.log_systems import LogSystem, own_tag, stated_system
from pip_gpu.credentials import redact_log
from pip_gpu.machines.model import Description, Gpu, Host
from pip_gpu.machines.pasted import read_pasted, streams
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Code, Numbers, from_api_version

_REQUESTED = (  # the surest first
    r"(?:Failed building wheel for|not build wheels for|Failed to (?:download and )?build:?) `?(?!installable)"
    r"(\w[\w-]*)",
    r"pyproject\.toml based projects \((\w[\w-]*)",
    r"(?:No matching distribution found for|satisf(?:y|ies) the requirement|installation candidates for) (\w[\w.-]*\w)",
    r"(?:Building wheel for|setup\.py (?:install|develop) for|[Dd]istribution (?=`|\S+==)`?) ?(\w[\w-]*)",
    r"pip-install-\w+[\\/]+([A-Za-z][A-Za-z0-9-]*)",
    r"\b([A-Za-z][\w-]{0,60}?)-\d[\w.]{0,30}\.tar\.gz",
    r"\b([A-Za-z]\w{0,60})-\d\S{0,150}\.whl is not a supported wheel",
    r"\b([A-Za-z][\w-]{0,60})[<>=]=\S{1,30} has no wheels",
    r"there is no version of ([A-Za-z][\w-]{0,60})",
    r"(?:Couldn't install(?: \S+ requirement:)?|fail to build package:) ?([A-Za-z]\w{0,60})(?![\w-])",
    r"Guessing wheel URL: \S{1,200}/([A-Za-z]\w{0,60})",
)
# Where pip fails without a name: the requirement that it has collected last, or the only one on its command line.
_NAMELESS_FAILURE = re.compile(r"subprocess-exited-with-error|metadata-generation-failed|did not run successfully")
_AT_WORK = re.compile(r"""(?m)^(?:Collecting|[$!%>]? ?pip3? install) ['"]?(\S+)(?: \(from .*)?$""")
_NAME = re.compile(r"""[A-Za-z][\w-]{0,60}(?=$|[<>=~!\['"])""")
_BUILD_CUDA = (  # the surest first
    r"NVRTC (?:Version ?: ?\()?(\d{1,2})[.,] ?(\d)",
    r"CUDA used to build PyTorch: (\d{1,2})\.(\d)",
    r"\d\+cu(\d{1,2})(\d)\b",
    r"cupy[-_]cuda(\d{1,2})([\dx])\b",
    r"lib(?:cudart|nvrtc-builtins)\.so\.(\d{1,2})\.(\d)",
    r"(?i)(?:/cuda-|CUDA\\v|cudatoolkit[ =-]+)(\d{1,2})\.(\d)",
    r"(?i)\bCUDA(?: toolkit)?[ :=]*v?(\d{1,2})\.(\d)\b",
    r"(?i)\bCUDA(?:/cuDNN| runtime)? version[ :]+v?(\d{1,2})\.(\d)(?:\.\d+)?(?![\d.]| \|)",  # not nvidia-smi's banner
)
_ASKING = re.compile(
    r"(?i)\b(requires?|needs?|install|requirement|for:?|removed in( the)?|as of|since|in|compiled using) ['`\"]?$"
)
_OR_SO = re.compile(r"\+? or (?:later|newer|higher|above|less|lower|greater)|\.x")
_PLATFORMS = (  # the surest signs first
    ("windows-x86_64", r"\b[A-Z]:\\|\.dll\b|^win_amd64$"),
    ("macos-arm64", r"\bdarwin\b|/opt/homebrew|Library/Frameworks/Python|(?<![:\w])/Users/"),
    ("linux-aarch64", r"(?i)aarch64|DGX Spark"),
    (
        "windows-x86_64",
        r"^(?!.*(?i:wsl|docker|-packages/)).*(?:\bWindows\b|^windows\b|(?i:\bwin(?:dows)? ?1[01](?![\w-])))",
    ),
    ("linux-x86_64", r"(?i)linux|ubuntu|centos|debian|/home/"),
    (
        "macos-arm64",
        r"(?i)\bmac ?(?:OS|Book)|\bMac\b(?! address)|Apple (?:M\d|Silicon)|\b(?-i:M[1-4]) (?:Pro|Max|chip|machine)",
    ),
)
_SIGNS_OF_FRAMEWORKS = {
    "org_tensorflow/tensorflow": "jax",  # as XLA's files are named in jaxlib
    r"(?i)\b(?:colabfold|XlaRuntimeError)": "jax",
    r"\bTF ?[12]\.\d|\btf[-.](?:nightly|keras|Session)|\[Op:\w": "tensorflow",
    r"(?i:\b(?:roop|facefusion)\b)|status code returned while running": "onnxruntime",
    r"Ignoring visible gpu device|_pywrap_tensorflow|in cudnn DSO": "tensorflow",
}
_PREFIX = re.compile(  # only a frame's quotes tell where a path with spaces starts
    r"""(?:(?<=File ")(?P<quoted>(?:[A-Za-z]:)?[\\/][^":]{1,200}?)"""
    r"""|(?<![\w\\/.:~\u2026])(?P<bare>(?:~|[A-Za-z]:)?[\\/][^\s"':;|]{1,200}?))"""
    r"[\\/]+[Ll]ib(?:64)?[\\/]+(?:python\d\.\d+t?/)?site-packages[\\/]+\w$"
)
_INSTALLED_FILE = re.compile(r"-packages[\\/]+\w")
# The system's Python, a user's own packages, a build's, a cache, one package of Nix, and a path that was cut short.
_NO_ENVIRONMENT = re.compile(r"^/usr(?:/local)?$|\.local$|pip-build-env|(?i:cache)[\\/]|^/nix/store|\.\.|\u2026")
_PATH = 400  # characters
_ALSO_KNOWN_AS = {"pytorch": "torch", "jaxlib": "jax", "onnxruntime": "onnxruntime-gpu", "numba": "numba-cuda"}


@dataclass(frozen=True)
class Facts:
    """None, or an empty value, stands for what the log does not say."""

    gpu: Gpu | None
    driver: str | None
    driver_cuda: Numbers | None
    build_cuda: Numbers | None
    built_for: Code
    frameworks: tuple[str, ...]  # those that the log names, the most named first
    versions: dict[str, Version]
    python: str
    platform: str
    cpu_build: bool
    requested: str  # the distribution that an installer was building, or could not find
    prefix: str  # the folder of the environment that the program ran in
    text: str  # that they are from, with one space or one line break between its words

    @cached_property
    def flat(self) -> str:
        """The text on one line."""
        return self.text.replace("\n", " ")

    @property
    def windows(self) -> bool:
        """Whether the log is from Windows."""
        return self.platform == "windows-x86_64"

    @cached_property
    def has_nvidia(self) -> bool:
        """Whether the log shows an NVIDIA GPU or its driver."""
        return bool(self.gpu or self.driver or self.driver_cuda or names_an_nvidia_gpu(self.flat))

    @cached_property
    def system(self) -> LogSystem | None:
        """The C library or the macOS that the log names."""
        return stated_system(self.flat, self.platform)

    def has_a_gpu_in(self, bounds: str) -> bool:
        """Tell whether the log's GPU has a compute capability within some bounds. Empty bounds ask nothing."""
        capability = self.gpu.compute_capability if self.gpu else None
        return not bounds or bool(capability and capability in SpecifierSet(bounds))

    def version_of(self, name: str) -> Version | None:
        """Return the installed version of a package, if the log tells it."""
        return _version_of(name, self.flat)


def _completeness(machine: Description) -> tuple[bool, ...]:
    return bool(machine.host.driver or machine.host.cuda), bool(machine.host.gpus), bool(machine.platform)


def read_facts(log: str, matrix: Matrix) -> Facts:
    """Pick the facts out of a log and of any reports that are pasted in it."""
    text = redact_log("\n".join(filter(None, (" ".join(line.split()) for line in log.splitlines()))))
    flat = text.replace("\n", " ")
    machines = [machine for stream in streams(log) for machine in read_pasted(stream)]
    pasted = max(machines, key=_completeness, default=Description(Host()))
    platform = _platform_in(own_tag(flat)) or pasted.platform or _platform_in(flat)
    driver = pasted.host.driver
    cuda = pasted.host.cuda if driver or "NVIDIA-SMI" in log else None  # by itself, "CUDA Version" may be the build's
    if found := re.search(r"found version (\d{4,5})\b", flat):
        cuda = from_api_version(int(found[1]))
    elif driver and not cuda:
        cuda = matrix.cuda_of_driver(driver, platform == "windows-x86_64" or pasted.host.wsl)
    python = re.search(r"(?i)python[ :]?(?:version:? )?([23])\.?(\d{1,2})\b", flat)
    mentions = flat
    for sign, framework in _SIGNS_OF_FRAMEWORKS.items():
        mentions = re.sub(sign, framework, mentions)
    counts = {
        name: len(re.findall(rf"(?i)(?<![a-z])(?:{'|'.join(_spellings(name))})", mentions))
        for name in matrix.proper_frameworks
    }
    return Facts(
        gpu_of(text, pasted.host.gpus),
        driver,
        cuda,
        _build_cuda(flat, matrix),
        stated_targets(flat),
        tuple(sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])),
        _versions(flat, matrix),
        f"{python[1]}.{python[2]}" if python else "",
        platform,
        bool(re.search(r"torch\W{1,12}(version: )?[\d.]+\+cpu|CUDA used to build PyTorch: None", flat, re.IGNORECASE)),
        _requested(text, flat),
        _prefix(text),
        text,
    )


def _platform_in(text: str) -> str:
    return next((name for name, sign in _PLATFORMS if re.search(sign, text)), "")


def _requested(text: str, flat: str) -> str:
    """Of several that an installer worked on, the last is the one that failed."""
    found = (re.findall(pattern, flat) for pattern in _REQUESTED)
    name = canonicalize_name(next((names[-1] for names in found if names), "") or _last_at_work(text))
    return name if is_normalized_name(name) else ""


def _last_at_work(text: str) -> str:
    before, *failures = _NAMELESS_FAILURE.split(text, maxsplit=1)
    requirements = _AT_WORK.findall(before.rpartition("Successfully installed")[2]) if failures else []
    name = _NAME.match(requirements[-1]) if requirements else None
    return name[0] if name else ""


def _prefix(text: str) -> str:
    """Find the environment of the last installed file that a log shows."""
    end = max((file.end() for file in _INSTALLED_FILE.finditer(text)), default=0)
    found = _PREFIX.search(text[max(0, end - _PATH) : end].rpartition("\n")[2])
    folder = (found["quoted"] or found["bare"]).replace("\\\\", "\\") if found else ""
    return "" if _NO_ENVIRONMENT.search(folder) else folder


def _spellings(framework: str) -> list[str]:
    return [framework, *(other for other, name in _ALSO_KNOWN_AS.items() if name == framework)]


def _build_cuda(flat: str, matrix: Matrix) -> Numbers | None:
    for pattern in _BUILD_CUDA:
        if match := re.search(pattern, flat):
            if match[2].isdigit():
                return int(match[1]), int(match[2])
            return max((t.version for t in matrix.toolkits if t.version[0] == int(match[1])), default=None)
    return None


def _versions(flat: str, matrix: Matrix) -> dict[str, Version]:
    return {name: version for name in matrix.proper_frameworks if (version := _version_of(name, flat))}


def _version_of(name: str, flat: str) -> Version | None:
    """Find what is installed. A version that a message only asks for, or that something was built for, is not that."""
    spellings = [name] if name == "numba-cuda" else _spellings(name)  # numba's versions are its own
    spelled = "|".join(re.escape(one).replace(r"\-", "[-_.]") for one in spellings)
    version = r"v?(\d+\.\d+(?:\.\d+)?(?:\.?(?:post|rc)\d+)?(?:\+\w+)?)"
    plain = rf"(?<![\w.-])(?:{spelled})(?:[-_]cuda\w+)?(?:\.__version__| version)?(?: is)?[ :=-]{{1,4}}{version}"
    contrasted = r"(?:PyTorch \S+ with CUDA \w+ \(you have|trained with torch \S+ yours is)"
    if name == "torch" and (told := re.search(f"{contrasted} {version}", flat)):
        return Version(told[1])
    for match in re.finditer(f"(?i){plain}", flat):
        is_asked_for = _ASKING.search(flat[max(0, match.start() - 30) : match.start()])
        with suppress(InvalidVersion):
            if not is_asked_for and not _OR_SO.match(flat, match.end()):
                return Version(match[1])
    return None


def known_code(facts: Facts, matrix: Matrix) -> Code:
    """Return the targets of the build in the log: as stated, else from its row, else all that its CUDA knows."""
    code = facts.built_for or _code_of_torch(facts, matrix)
    return code or Code(matrix.toolkit(facts.build_cuda).targets if facts.build_cuda else ())


def _code_of_torch(facts: Facts, matrix: Matrix) -> Code:
    torch = facts.versions.get("torch")
    if not torch or facts.frameworks[:1] != ("torch",):
        return Code()
    for build in matrix.builds(matrix.frameworks["torch"], "windows-x86_64" if facts.windows else "linux-x86_64"):
        same_build = facts.build_cuda in (None, build.facts.cuda) and torch.local in (None, build.backend)
        if build.release.release == torch.release and same_build and build.code:
            return build.code
    return Code()
