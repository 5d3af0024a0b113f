"""The networks that LSNet is compared with, and what each costs."""

import time
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from rfwarden.bench.experiment import Result
from rfwarden.bench.runs import Unavailable
from rfwarden.core.architecture import Architecture
from rfwarden.learn.lsnet import LSNet

Name = Literal["lsnet", "vgg11_bn", "resnet18", "mobilenet_v2", "efficientnet_v2_s"]

_TIMED = 20


def build(name: Name, architecture: Architecture, classes: int, drop_path: float) -> nn.Module:
    """Untrained, for the architecture's input channels."""
    if name == "lsnet":
        return LSNet(architecture, classes, drop_path)
    try:
        from torchvision.models import get_model
    except (ImportError, RuntimeError) as error:  # the second, beside another build of torch
        raise Unavailable("needs the baselines extra, in an environment of its own") from error
    net: nn.Module = get_model(name, num_classes=classes)
    if name == "vgg11_bn":  # the paper's 2.44 GFLOPs are those of the convolutions, so its head is small
        net.avgpool, net.classifier = nn.AdaptiveAvgPool2d(1), nn.Linear(512, classes)
    first = next(each for each in net.modules() if isinstance(each, nn.Conv2d))
    first.in_channels = architecture.input_channels
    first.weight = nn.Parameter(first.weight[:, :1].detach().repeat(1, first.in_channels, 1, 1))
    nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
    return net


def cost(net: nn.Module, architecture: Architecture) -> Result:
    """For one image, in torch on one core. Multiply-adds are what the paper calls FLOPs."""
    net, threads = net.cpu().eval(), torch.get_num_threads()
    image = torch.zeros(1, architecture.input_channels, architecture.image_size, architecture.image_size)
    inputs = (image, torch.zeros(1, architecture.side_inputs)) if architecture.side_inputs else (image,)
    torch.set_num_threads(1)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            net(*inputs)
        marks_s = [(net(*inputs), time.thread_time())[1] for _ in range(_TIMED + 1)]
    torch.set_num_threads(threads)
    return {
        "parameters": sum(each.numel() for each in net.parameters()),
        "size_bytes": sum(each.nbytes for each in net.state_dict().values()),
        "million_multiply_adds": counter.get_total_flops() / 2e6,
        "latency_ms": 1e3 * float(np.median(np.diff(marks_s))),
    }
