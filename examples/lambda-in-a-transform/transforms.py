import torch


class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, image):
        for step in self.steps:
            image = step(image)
        return image


def build_transform(peak):
    return Compose([torch.abs, lambda image: image / peak])
