"""A graph convolutional network labels the nodes of a graph the size of Cora."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
messages = "dense"  # or "index_add"
nodes, edges, features, classes = 2708, 5278, 1433, 7
hidden, dropout, epochs = 16, 0.5, 200


class Graph:
    """Nodes of one class cite each other, and use some words more than others do."""

    def __init__(self):
        self.labels = torch.arange(nodes, device=device) % classes
        topical = torch.arange(features, device=device) % classes == self.labels.unsqueeze(-1)
        words = (torch.rand(nodes, features, device=device) < 0.01 + 0.03 * topical.float()).float()
        self.x = F.normalize(words, p=1, dim=1)
        self.train_mask = torch.zeros(nodes, dtype=torch.bool, device=device)
        self.train_mask[torch.randperm(nodes)[: nodes // 5]] = True

        a = torch.randint(0, nodes, (edges,))
        b = torch.randint(0, nodes // classes, (edges,)) * classes + a % classes
        adjacency = torch.eye(nodes)
        adjacency[a, b] = 1
        adjacency = torch.maximum(adjacency, adjacency.T).to(device)
        scale = adjacency.sum(1).pow(-0.5)
        self.matrix = scale.view(-1, 1) * adjacency * scale.view(1, -1)
        self.source, self.target = adjacency.nonzero(as_tuple=True)
        self.weight = scale[self.source] * scale[self.target]


class GraphConv(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.FloatTensor(out_features))
        nn.init.xavier_uniform_(self.weight, gain=nn.init.calculate_gain("relu"))
        nn.init.zeros_(self.bias)

    def forward(self, x, graph):
        x = torch.mm(x, self.weight)
        if messages == "dense":
            return torch.matmul(graph.matrix, x) + self.bias
        sent = x[graph.source] * graph.weight.unsqueeze(1)
        return torch.zeros_like(x).index_add_(0, graph.target, sent) + self.bias


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = GraphConv(features, hidden)
        self.conv2 = GraphConv(hidden, classes)

    def forward(self, graph):
        x = F.dropout(self.conv1(graph.x, graph).relu(), dropout, training=self.training)
        return self.conv2(x, graph).log_softmax(dim=-1)


def build():
    global graph
    graph = Graph()
    return GCN().to(device)


def train(model):
    optimizer = Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        model.train()
        optimizer.zero_grad()
        loss = F.nll_loss(model(graph)[graph.train_mask], graph.labels[graph.train_mask])
        loss.backward()
        optimizer.step()
        yield float(loss.detach())


@torch.inference_mode()
def evaluate(model):
    """Return the accuracy on the nodes whose labels were hidden."""
    model.eval()
    _, guesses = torch.max(model(graph), dim=1)
    return (guesses == graph.labels)[~graph.train_mask].float().mean().item()


if __name__ == "__main__":
    model = build()
    for epoch, loss in enumerate(train(model)):
        print(f"epoch {epoch}: loss {loss:.4f}, accuracy {evaluate(model):.3f}")
