"""Modules that pool regions of interest."""

from collections.abc import Sequence

import mlx.core as mx

from ..ops._arguments import ArrayLike, integers
from ..ops.multiscale_roi_align import align_by_image_shapes, multiscale_roi_align
from ..ops.ps_roi import ps_roi_align, ps_roi_pool
from ..ops.roi_align import roi_align
from ..ops.roi_pool import roi_pool
from ._settings import Settings


class _Pooler(Settings):
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        *,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = self._setting("output_size", output_size)
        self.spatial_scale = self._setting("spatial_scale", spatial_scale)
        self.channels_first = channels_first


class RoIAlign(_Pooler):
    """`roi_align` with its settings fixed. Call it with features and boxes.

    >>> RoIAlign(7, spatial_scale=1 / 16)(mx.ones((1, 20, 30, 8)), [[0, 0, 64, 64]]).shape
    (1, 7, 7, 8)
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        *,
        channels_first: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale, channels_first=channels_first)
        self.sampling_ratio = self._setting("sampling_ratio", sampling_ratio)
        self.aligned = aligned

    def __call__(self, input: ArrayLike, rois: ArrayLike) -> mx.array:
        settings = self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        return roi_align(input, rois, *settings, channels_first=self.channels_first)


class RoIPool(_Pooler):
    """`roi_pool` with its settings fixed. Call it with features and boxes.

    >>> RoIPool(7, spatial_scale=1 / 16)(mx.ones((1, 20, 30, 8)), [[0, 0, 64, 64]]).shape
    (1, 7, 7, 8)
    """

    def __call__(self, input: ArrayLike, rois: ArrayLike) -> mx.array:
        settings = self.output_size, self.spatial_scale
        return roi_pool(input, rois, *settings, channels_first=self.channels_first)


class PSRoIAlign(_Pooler):
    """`ps_roi_align` with its settings fixed. Call it with features and boxes.

    >>> PSRoIAlign(3, spatial_scale=1 / 16)(mx.ones((1, 20, 30, 18)), [[0, 0, 64, 64]]).shape
    (1, 3, 3, 2)
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        *,
        channels_first: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale, channels_first=channels_first)
        self.sampling_ratio = self._setting("sampling_ratio", sampling_ratio)

    def __call__(self, input: ArrayLike, rois: ArrayLike) -> mx.array:
        settings = self.output_size, self.spatial_scale, self.sampling_ratio
        return ps_roi_align(input, rois, *settings, channels_first=self.channels_first)


class PSRoIPool(_Pooler):
    """`ps_roi_pool` with its settings fixed. Call it with features and boxes.

    >>> PSRoIPool(3, spatial_scale=1 / 16)(mx.ones((1, 20, 30, 18)), [[0, 0, 64, 64]]).shape
    (1, 3, 3, 2)
    """

    def __call__(self, input: ArrayLike, rois: ArrayLike) -> mx.array:
        settings = self.output_size, self.spatial_scale
        return ps_roi_pool(input, rois, *settings, channels_first=self.channels_first)


class MultiScaleRoIAlign(Settings):
    """`multiscale_roi_align` with its settings fixed. Call it with a list of maps and boxes.

    Give either `spatial_scales` here, or `image_shapes` at each call.

    >>> pyramid = [mx.ones((1, 64 // s, 96 // s, 8)) for s in (4, 8, 16)]
    >>> MultiScaleRoIAlign(7, 2)(pyramid, [[0, 0, 40, 30]], image_shapes=[(64, 96)]).shape
    (1, 7, 7, 8)
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        sampling_ratio: int = 2,
        *,
        spatial_scales: Sequence[float] | None = None,
        aligned: bool = False,
        canonical_scale: float = 224,
        canonical_level: int = 4,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        integers("MultiScaleRoIAlign", "output_size", output_size, 2)  # not torchvision's names
        self.output_size = self._setting("output_size", output_size)
        self.sampling_ratio = self._setting("sampling_ratio", sampling_ratio)
        self.spatial_scales = self._setting("spatial_scales", spatial_scales)
        self.aligned = aligned
        self.canonical_scale = self._setting("canonical_scale", canonical_scale)
        self.canonical_level = self._setting("canonical_level", canonical_level)
        self.channels_first = channels_first

    def __call__(
        self,
        x: Sequence[ArrayLike],
        boxes: ArrayLike,
        image_shapes: Sequence[Sequence[int]] | None = None,
    ) -> mx.array:
        """`image_shapes` holds each image's (height, width), before padding."""
        size, scales = self.output_size, self.spatial_scales
        if scales is None:
            rest = self.sampling_ratio, self.aligned, self.canonical_scale, self.canonical_level
            return align_by_image_shapes(
                x, boxes, image_shapes, size, *rest, channels_first=self.channels_first
            )
        return multiscale_roi_align(
            x,
            boxes,
            size,
            scales,
            self.sampling_ratio,
            self.aligned,
            canonical_scale=self.canonical_scale,
            canonical_level=self.canonical_level,
            channels_first=self.channels_first,
        )
