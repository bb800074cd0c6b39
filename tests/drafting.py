"""What the tests of drafts share."""

import pytest

from tests.programs import SOFTMAX, Program

DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
BLOCK = Program(
    "F.max_pool2d(torch.tanh(self.norm(self.conv(x))) * self.gain, 2).softmax(-1)",
    SOFTMAX,
    "y = F.max_pool2d(torch.tanh(self.bn(self.layers[0](x))) * self.gain, 2)\n"
    "return softmax(y.view(-1, 3)).view(y.shape)",
    (3, 2, 6, 8),
    "self.conv, self.norm, self.gain = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), 1.5",
)
