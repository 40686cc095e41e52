"""What the features give without the graph."""

import torch
import torch.nn.functional as F

from salient.graph.graph import Graph
from salient.training.tasks.metrics import accuracy


def features_only_accuracy(graph: Graph) -> float:
    """Of logistic regression, which is the best there is for the generated graph's features."""
    train, test = graph.split["train"], graph.split["test"]
    x, y = graph.x[train], graph.y[train]
    model = torch.nn.Linear(x.size(1), graph.num_classes)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(model(x), y)
        value.backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():
        return accuracy(model(graph.x[test]), graph.y[test])
