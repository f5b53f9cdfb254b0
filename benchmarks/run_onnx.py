"""run_onnx.py THREADS [MODEL.onnx INPUT.npy]: one call in ONNX Runtime, in a process with no PyTorch."""

import sys

import numpy as np
import onnxruntime as ort

if __name__ == "__main__" and len(sys.argv) > 2:
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(sys.argv[1])
    session = ort.InferenceSession(sys.argv[2], options, providers=["CPUExecutionProvider"])
    session.run(None, {session.get_inputs()[0].name: np.load(sys.argv[3])})
