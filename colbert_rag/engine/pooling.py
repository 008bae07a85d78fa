"""Token pooling: fewer vectors for each window, by merging the most alike."""

import numpy as np

from .entries import Tokens

LONGEST_RUN = 2_048  # clustering takes memory by the square, so a longer window is pooled in parts


def pooled(tokens: Tokens, factor: int) -> Tokens:
    if factor == 1:
        return tokens
    import torch
    from sentence_transformers.multi_vector_encoder.modules import HierarchicalTokenPooling

    vectors, ids, lengths, start = [], [], [], 0
    for length in tokens.lengths:
        lengths.append(0)
        for rows in np.array_split(np.arange(start, start + length), -(-length // LONGEST_RUN)):
            original = tokens.vectors[rows].astype(np.float32)
            norms = np.maximum(np.linalg.norm(original, axis=1, keepdims=True), 1e-30)
            directions = torch.from_numpy(original / norms)
            merged = HierarchicalTokenPooling(factor).pool([directions])[0]
            # Each pooled vector takes the token, and the length, of the original that it is most like.
            likest = (merged @ directions.T).argmax(1).numpy()
            vectors.append(merged.numpy() * norms[likest])
            ids.append(tokens.ids[rows][likest])
            lengths[-1] += len(likest)
        start += length
    return Tokens(np.concatenate(vectors), np.concatenate(ids), np.array(lengths, np.int32), tokens.spans)
