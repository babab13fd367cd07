"""A convolutional classifier of 28 x 28 images."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
channels, hidden, dropout = 32, 128, 0.25
train_size, batch_size, shuffle = 2048, 64, True
test_size, test_batch_size = 1000, 500
epochs = 3


def make_dataset(n):
    """Each class is a coarse pattern under noise."""
    patterns = np.random.RandomState(7).rand(10, 7, 7).repeat(4, 1).repeat(4, 2) > 0.7
    labels = np.random.randint(10, size=n)
    pixels = (patterns[labels] * 160 + np.random.rand(n, 28, 28) * 95).astype(np.uint8)
    images = torch.from_numpy(pixels).float().div(255).unsqueeze(1)
    return TensorDataset((images - images.mean()) / 0.3, torch.from_numpy(labels).long())


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, channels, kernel_size=3)
        self.conv2 = nn.Conv2d(channels, 2 * channels, 3, 1)
        self.drop = nn.Dropout(dropout)
        self.fc1 = nn.Linear(2 * channels * 12 * 12, hidden)
        self.fc2 = nn.Linear(hidden, 10)

    def forward(self, x):
        x = F.relu(self.conv1(x))
        x = self.drop(F.max_pool2d(F.relu(self.conv2(x)), 2))
        x = F.relu(self.fc1(torch.flatten(x, 1)))
        x = F.dropout(x, p=2 * dropout, training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


def build():
    global train_loader, test_loader
    train_loader = DataLoader(make_dataset(train_size), batch_size=batch_size, shuffle=shuffle)
    test_loader = DataLoader(make_dataset(test_size), batch_size=test_batch_size, num_workers=0)
    return ConvNet().to(device)


def train(model):
    optimizer = optim.Adadelta(model.parameters(), lr=1.0)
    scheduler = StepLR(optimizer, step_size=1, gamma=0.7)
    for _ in range(epochs):
        model.train()
        for images, labels in train_loader:
            images, labels = images.to(device), labels.to(device, non_blocking=True)
            optimizer.zero_grad()
            loss = F.nll_loss(model(images), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()
        scheduler.step()


def evaluate(model):
    """Return the test loss and accuracy."""
    model.eval()
    total, correct = 0.0, 0
    with torch.no_grad():
        for images, labels in test_loader:
            images, labels = images.to(device), labels.to(device)
            log_probs = model(images)
            total += F.nll_loss(log_probs, labels, reduction="sum").item()
            guesses = log_probs.argmax(dim=1, keepdim=True)
            correct += guesses.eq(labels.view_as(guesses)).sum().item()
    return total / len(test_loader.dataset), correct / len(test_loader.dataset)


if __name__ == "__main__":
    model = build()
    for step, loss in enumerate(train(model)):
        print(f"step {step}: loss {loss:.4f}")
    print("test loss {:.4f}, accuracy {:.1%}".format(*evaluate(model)))
