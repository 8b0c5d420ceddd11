"""The machine that a program is taken to run on, and which of its aspects a run has depended on."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import Enum, auto

from torchmp_lint.finding import Environment
from torchmp_lint.settings import PLATFORMS


class Aspect(Enum):
    PLATFORM = auto()
    WINDOWS = auto()
    """Of the platform, only whether it is Windows."""
    CUDA = auto()
    MPS = auto()
    START_METHOD = auto()
    FORK = auto()
    """Of the start method, only whether it is `fork`."""
    METHOD_NAME = auto()
    """The program's own code has seen the start method's name, and may branch on it."""

    def of(self, environment: Environment) -> object:
        platform, method = environment
        if self in (Aspect.CUDA, Aspect.MPS):
            return platform == "macos"
        if self in (Aspect.PLATFORM, Aspect.WINDOWS):
            return platform if self is Aspect.PLATFORM else platform == "windows"
        return method == "fork" if self is Aspect.FORK else method


class Host:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.consulted: set[Aspect] = set()
        self.platform_questions: list[Collection[str]] = []
        """Those whose answers may have decided something, each as the platforms that answer otherwise."""

    @property
    def platform(self) -> str:
        own = self._environment.platform
        self.platform_questions.append([each for each in PLATFORMS if each != own])
        return own

    def is_on(self, platform: str) -> bool:
        """Unlike reading `platform`, this does not tell the other two apart."""
        if self.platform != platform:
            self.platform_questions[-1] = [platform]
        return self._environment.platform == platform

    @contextmanager
    def pretending(self, platform: str) -> Iterator[None]:
        own, self._environment = self._environment, self._environment._replace(platform=platform)
        try:
            yield
        finally:
            self._environment = own

    def is_like(self, other: Environment, aspects: Collection[Aspect]) -> bool:
        """Whether another environment would have given the same answers, as far as these aspects go."""
        is_told_apart = any(other.platform in each for each in self.platform_questions)
        return all(
            aspect.of(self._environment) == aspect.of(other)
            for aspect in aspects
            if is_told_apart or aspect not in (Aspect.PLATFORM, Aspect.WINDOWS)
        )

    @property
    def start_method(self) -> str:
        self.consulted.add(Aspect.START_METHOD)
        return self._environment.start_method

    @property
    def has_cuda(self) -> bool:
        """A Mac stands for every machine without CUDA, so both sides of "if available" are run."""
        self.consulted.add(Aspect.CUDA)
        return self._environment.platform != "macos"

    @property
    def has_mps(self) -> bool:
        self.consulted.add(Aspect.MPS)
        return self._environment.platform == "macos"
