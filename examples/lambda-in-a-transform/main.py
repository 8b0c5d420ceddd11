import torch
from torch.utils.data import DataLoader, Dataset

from transforms import build_transform


class Images(Dataset):
    def __init__(self, transform):
        self.pixels = torch.full((4, 3), 255)
        self.transform = transform

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(self.pixels[index])


if __name__ == "__main__":
    loader = DataLoader(Images(build_transform(255)), batch_size=2, num_workers=1)
    assert [batch.sum().item() for batch in loader] == [6.0, 6.0]
