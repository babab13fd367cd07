"""A variational autoencoder of 28 x 28 images."""

import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
hidden, latent = 400, 20
train_size, batch_size, shuffle = 4096, 128, True
epochs, sample_size = 5, 64


class Blobs(torch.utils.data.Dataset):
    """Images of one bright spot, each with a label that nobody reads."""

    def __init__(self, n):
        grid = torch.arange(28, dtype=torch.float32)
        centres = 6 + 16 * torch.rand(n, 2, 1)
        rows, columns = torch.exp(-((grid - centres) ** 2) / 18).unbind(dim=1)
        self.images = (rows[:, :, None] * columns[:, None, :]).clamp(min=1e-4).unsqueeze(1)

    def __len__(self):
        return self.images.size(0)

    def __getitem__(self, index):
        return self.images[index], index % 10


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, hidden), nn.ReLU())
        self.to_mu = nn.Linear(hidden, latent)
        self.to_logvar = nn.Linear(hidden, latent)
        self.fc1 = nn.Linear(latent, hidden)
        self.fc2 = nn.Linear(hidden, 784)

    def decode(self, z):
        return torch.sigmoid(self.fc2(F.relu(self.fc1(z))))

    def forward(self, x):
        h = self.encoder(x.view(x.size(0), -1))
        mu, logvar = self.to_mu(h), self.to_logvar(h)
        z = mu + torch.randn_like(mu) * logvar.mul(0.5).exp()
        return self.decode(z), mu, logvar


def negative_elbo(output, x, mu, logvar):
    reconstruction = F.binary_cross_entropy(output, x.view(-1, 784), reduction="sum")
    divergence = 0.5 * torch.sum(mu.pow(2) + logvar.exp() - logvar - 1)
    return reconstruction + divergence


def build():
    return VAE().to(device)


def train(model):
    loader = torch.utils.data.DataLoader(Blobs(train_size), batch_size=batch_size, shuffle=shuffle)
    optimizer = optim.Adam(model.parameters(), lr=1e-3)
    model.train()
    for _ in range(epochs):
        for x, _ in loader:
            x = x.to(device)
            optimizer.zero_grad()
            output, mu, logvar = model(x)
            loss = negative_elbo(output, x, mu, logvar)
            loss.backward()
            optimizer.step()
            yield loss.item() / len(x)


def sample(model):
    model.eval()
    with torch.no_grad():
        z = torch.randn(sample_size, latent).to(device)
        return model.decode(z).view(-1, 1, 28, 28).cpu().numpy()


if __name__ == "__main__":
    model = build()
    for step, loss in enumerate(train(model)):
        print(f"step {step}: loss {loss:.2f}")
    print("mean brightness of samples:", sample(model).mean())
