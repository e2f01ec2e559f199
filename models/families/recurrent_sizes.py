"""The sizes of the layers that hybrids have in place of attention."""

from dataclasses import dataclass
from typing import Self

from beamchat.models.families.family import ConfigJson, size


@dataclass(frozen=True)
class ShortConvConfig:
    """LFM2's gated convolution over the last few tokens."""

    channels: int
    taps: int

    @classmethod
    def of(cls, config: ConfigJson) -> Self:
        return cls(size(config, "hidden_size"), size(config, "conv_L_cache"))

    @property
    def projections(self) -> tuple[int, ...]:
        """The widths of what it makes of the hidden state."""
        return (3 * self.channels,)

    @property
    def outputs(self) -> int:
        return self.channels

    @property
    def state_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The convolution's last inputs."""
        return ((self.taps - 1, self.channels),)


@dataclass(frozen=True, kw_only=True)
class DeltaNetConfig:
    """Qwen3.5's linear attention, by the gated delta rule (Yang et al. 2024)."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int
    tiled: bool  # value heads take the key heads in the order 0 1 0 1, instead of 0 0 1 1

    @classmethod
    def of(cls, config: ConfigJson) -> Self:
        keys, values = size(config, "linear_num_key_heads"), size(config, "linear_num_value_heads")
        if values % keys:
            raise ValueError(f"{values} linear value heads with {keys} key heads")
        return cls(
            key_heads=keys,
            value_heads=values,
            key_dim=size(config, "linear_key_head_dim"),
            value_dim=size(config, "linear_value_head_dim"),
            taps=size(config, "linear_conv_kernel_dim"),
            tiled=bool(config.get("tiled_value_heads")),
        )

    @property
    def channels(self) -> int:
        """Queries, keys and values, which all pass through the convolution."""
        return 2 * self.key_heads * self.key_dim + self.outputs

    @property
    def projections(self) -> tuple[int, ...]:
        """Those channels, the output's gate, and each head's beta and step."""
        return self.channels, self.outputs, self.value_heads, self.value_heads

    @property
    def outputs(self) -> int:
        return self.value_heads * self.value_dim

    @property
    def state_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The convolution's last inputs, and each head's map from keys to values."""
        return (self.taps - 1, self.channels), (self.value_heads, self.key_dim, self.value_dim)


RecurrenceConfig = ShortConvConfig | DeltaNetConfig
