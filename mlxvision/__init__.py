"""Differentiable vision operators for MLX, with torchvision's results."""

from . import _runtime, nn  # noqa: F401 (_runtime comes first: it explains an MLX that fails)
from .ops.box_iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from .ops.boxes import box_area, box_convert, clip_boxes_to_image, decode_boxes, encode_boxes
from .ops.channel_shuffle import channel_shuffle
from .ops.deform_conv2d import deform_conv2d
from .ops.fold import fold, unfold
from .ops.grid_sample import affine_grid, grid_sample
from .ops.instance_norm import instance_norm
from .ops.losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)
from .ops.masks import masks_to_boxes, paste_masks
from .ops.ms_deform_attn import ms_deform_attn
from .ops.multiscale_roi_align import multiscale_roi_align
from .ops.nms import batched_nms, nms, nms_padded
from .ops.normalize import denormalize, normalize
from .ops.proposals import generate_proposals
from .ops.ps_roi import ps_roi_align, ps_roi_pool
from .ops.resize import adaptive_avg_pool2d, interpolate
from .ops.roi_align import roi_align, roi_warp
from .ops.roi_pool import roi_pool

__version__ = "0.2.0"

__all__ = [
    "adaptive_avg_pool2d",
    "affine_grid",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "channel_shuffle",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "decode_boxes",
    "deform_conv2d",
    "denormalize",
    "distance_box_iou",
    "distance_box_iou_loss",
    "encode_boxes",
    "fold",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "generate_proposals",
    "grid_sample",
    "instance_norm",
    "interpolate",
    "masks_to_boxes",
    "ms_deform_attn",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "nn",
    "normalize",
    "paste_masks",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
    "roi_warp",
    "sigmoid_focal_loss",
    "unfold",
]
