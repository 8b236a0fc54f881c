"""A folder with a small file of each format for each sample, and classes that read them."""

import glob
import json
import os

import cv2
import h5py
import numpy as np
import soundfile
import torch
from handwritten import N, dataset_with

READS = {
    "npy": "return torch.from_numpy(np.load(f'{self.root}/{i}.npy')).float() * 2, self.labels[i]",
    "npy mapped": "return np.load(self.root / f'{i}.npy', mmap_mode='r')[:2].copy()",
    "npz": "with np.load(self.root / f'{i}.npz') as arrays:\n    x = arrays['x']\nreturn x + 1",
    "npz left open": "arrays = np.load(self.root / f'{i}.npz')\nreturn arrays['x'], arrays['y']",
    "pt": "return torch.load(self.root / f'{i}.pt')['x']",
    "json": "with open(self.root / f'{i}.json') as file:\n    row = json.load(file)\n"
    "return torch.tensor(row['x'])",
    "png": "x = cv2.imread(os.path.join(self.root, f'{i}.png'))\n"
    "x = cv2.resize(cv2.cvtColor(x, cv2.COLOR_BGR2RGB), (4, 4))\n"
    "return torch.from_numpy(x).permute(2, 0, 1) / 255",
    "wav": "import soundfile\nwave, rate = soundfile.read(self.root / f'{i}.wav')\n"
    "return wave, rate",
    "h5": "with h5py.File(self.root / f'{i}.h5', 'r') as file:\n    x = file['x'][:]\nreturn x",
    "glob": "paths = sorted(glob.glob(os.path.join(self.root, f'*{i}.np[y]')))\n"
    "return np.stack([np.load(each) for each in paths])",
}


def write_files(root, seed=0):
    rng = np.random.default_rng(seed)
    for at in range(N):
        np.save(root / f"{at}.npy", x := rng.random((4, 3), np.float32))
        np.savez(root / f"{at}.npz", x=x, y=at)
        torch.save({"x": torch.tensor(x)}, root / f"{at}.pt")
        (root / f"{at}.json").write_text(json.dumps({"x": x.tolist()}))
        cv2.imwrite(str(root / f"{at}.png"), rng.integers(256, size=(6, 9, 3), dtype=np.uint8))
        soundfile.write(root / f"{at}.wav", rng.random(50), 8000)
        with h5py.File(root / f"{at}.h5", "w") as file:
            file["x"] = x
    return root


def reading(body, root, **attributes):
    dataset = dataset_with(body, root=root, **attributes)
    type(dataset).__getitem__.__globals__.update(cv2=cv2, glob=glob, h5py=h5py, json=json, os=os)
    return dataset
