"""An MQTT client that shares no code with lociq's own."""

from paho.mqtt.client import CallbackAPIVersion, Client


def paho_client(broker, client_id):
    """For MQTT 3.1.1 with a clean session, not yet connected."""
    transport = "websockets" if broker.websocket_path else "tcp"
    client = Client(CallbackAPIVersion.VERSION2, client_id, transport=transport)
    if broker.websocket_path:
        client.ws_set_options(broker.websocket_path)
    if broker.username:
        client.username_pw_set(broker.username, broker.password)
    if broker.tls:
        client.tls_set_context(broker.tls_context())
    return client
