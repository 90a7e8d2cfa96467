"""The peer for benchmarks/gateway.py: paho's `loop_forever`, onnxruntime in `on_message`, and JSON at QoS 1.

It is tuned: it sets TCP_NODELAY, lifts paho's limit on messages in flight, keeps onnxruntime to one thread, and has
orjson write NumPy's arrays.

Usage: python -m benchmarks.usual_gateway MODEL.onnx PORT
"""

import socket
import sys
import time

import numpy as np
import onnxruntime
import orjson
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion


def main(model: str, port: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    features = session.get_inputs()[0]
    name, width = features.name, features.shape[1]

    def on_message(client: Client, _userdata: object, message: MQTTMessage) -> None:
        device = message.topic.split("/")[1]
        labels, probabilities = session.run(None, {name: np.frombuffer(message.payload, np.float32).reshape(-1, width)})
        result = {"device": device, "time": time.time(), "labels": labels, "confidences": probabilities.max(1)}
        client.publish(f"bitfleet/{device}/class/mlp", orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY), qos=1)

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("bitfleet/+/up", qos=1)
    client.on_subscribe = lambda *_: print("ready", flush=True)
    client.on_message = on_message
    client.max_inflight_messages = 0
    client.on_socket_open = lambda _c, _u, connection: connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.connect("127.0.0.1", int(port))
    client.loop_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
