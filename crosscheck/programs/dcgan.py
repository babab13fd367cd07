"""A deep convolutional GAN of square colour images."""

import torch
import torch.nn as nn
import torch.optim as optim

device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
nz, width, depth = 100, 64, 3  # images have a side of 4 * 2**depth
batch_size, learning_rate, steps = 64, 2e-4, 200
sample_size = 64


def real_images(n):
    """Discs of random colours on a dark ground, from -1 to 1."""
    axis = torch.linspace(-1, 1, 4 * 2**depth)
    rows, columns = torch.meshgrid(axis, axis, indexing="ij")
    inside = rows**2 + columns**2 < 0.1 + 0.4 * torch.rand(n, 1, 1, 1)
    return torch.where(inside, torch.rand(n, 3, 1, 1), -0.9)


def make_generator():
    channels = width * 2 ** (depth - 1)
    layers = [nn.ConvTranspose2d(nz, channels, 4, 1, 0, bias=False)]
    for level in range(1, depth + 1):
        out = 3 if level == depth else channels // 2
        layers += [nn.BatchNorm2d(channels), nn.ReLU(True)]
        layers.append(nn.ConvTranspose2d(channels, out, 4, stride=2, padding=1, bias=False))
        channels = out
    return nn.Sequential(*layers, nn.Tanh())


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True))
        channels = width
        for _ in range(depth - 1):
            self.main.append(nn.Conv2d(channels, 2 * channels, 4, 2, 1, bias=False))
            self.main.append(nn.BatchNorm2d(2 * channels))
            self.main.append(nn.LeakyReLU(0.2, inplace=True))
            channels *= 2
        self.verdict = nn.Sequential(nn.Conv2d(channels, 1, 4, bias=False), nn.Sigmoid())

    def forward(self, images):
        return self.verdict(self.main(images)).view(-1, 1).squeeze(1)


def initialize(module):
    kind = module.__class__.__name__
    if "Conv" in kind:
        nn.init.normal_(module.weight.data, 0.0, 0.02)
    elif "BatchNorm" in kind:
        module.weight.data.normal_(1.0, 0.02)
        nn.init.constant_(module.bias.data, 0)


def build():
    return nn.ModuleList([make_generator(), Discriminator()]).to(device).apply(initialize)


def train(model):
    G, D = model
    images = real_images(8 * batch_size)
    criterion = nn.BCELoss()
    opt_g = optim.Adam(G.parameters(), lr=learning_rate, betas=(0.5, 0.999))
    opt_d = optim.Adam(D.parameters(), lr=learning_rate, betas=(0.5, 0.999))
    for _ in range(steps):
        real = images[torch.randint(0, len(images), (batch_size,))].to(device)
        label = torch.full((real.size(0),), 1.0, dtype=real.dtype, device=device)
        D.zero_grad()
        loss_real = criterion(D(real), label)
        loss_real.backward()
        fake = G(torch.randn(batch_size, nz, 1, 1, device=device))
        loss_fake = criterion(D(fake.detach()), label.fill_(0))
        loss_fake.backward()
        opt_d.step()

        G.zero_grad()
        loss_g = criterion(D(fake), torch.ones_like(label))
        loss_g.backward()
        opt_g.step()
        yield (loss_real + loss_fake).item(), loss_g.item()


def sample(model):
    G = model[0].eval()
    with torch.no_grad():
        images = G(torch.randn(sample_size, nz, 1, 1, device=device))
    return images.mul(0.5).add_(0.5).clamp_(0, 1).permute(0, 2, 3, 1).cpu().numpy()


if __name__ == "__main__":
    model = build()
    for step, (loss_d, loss_g) in enumerate(train(model)):
        print(f"step {step}: discriminator {loss_d:.4f}, generator {loss_g:.4f}")
    print("mean brightness of samples:", sample(model).mean())
