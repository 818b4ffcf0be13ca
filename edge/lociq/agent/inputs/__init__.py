"""Live readings: lines and binary samples, from pipes, files, ports, MQTT, IIO and Modbus."""
