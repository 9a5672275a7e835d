import io.apicurio.registry.utils.converter.avro.AvroData;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.util.Base64;
import java.util.Map;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads JsonConverter's messages with schemas, each a line in base64. For each it prints the Avro
 * schema and the value that Apicurio's converter makes of it, likewise.
 */
public class AsAvro {
    public static void main(String[] arguments) throws Exception {
        var json = new JsonConverter();
        var avro = new AvroData(1000);
        var encoder = Base64.getEncoder();
        var lines = new BufferedReader(new InputStreamReader(System.in));
        json.configure(Map.of("replace.null.with.default", "false"), false);
        for (String line; (line = lines.readLine()) != null; ) {
            var data = json.toConnectData("", Base64.getDecoder().decode(line));
            var schema = avro.fromConnectSchema(data.schema());
            var body = new ByteArrayOutputStream();
            new GenericDatumWriter<Object>(schema).write(
                avro.fromConnectData(data.schema(), data.value()),
                EncoderFactory.get().directBinaryEncoder(body, null));
            System.out.println(encoder.encodeToString(schema.toString().getBytes("UTF-8")) + " "
                + encoder.encodeToString(body.toByteArray()));
        }
    }
}
