import java.io.*;
import java.lang.reflect.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.stream.Stream;
import org.bytedeco.javacpp.BytePointer;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.jackson.databind.ObjectMapper;

/**
 * Lets jvm.py call ND4J by reflection, so that the checks themselves are written in Python.
 *
 * <p>Each request and each reply is one line of JSON. Objects stay here and travel as numbers.
 * Replies go to the file that is the first argument, since native kernels print to standard output.
 */
public class Driver {
  static final int NO_MATCH = 1000;
  static final ObjectMapper JSON = new ObjectMapper();
  static final BufferedReader REQUESTS =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
  static final Map<Integer, Object> OBJECTS = new HashMap<>();
  // The types that an integer may become, best first. A float may become only the last two.
  static final List<Class<?>> NUMBERS = List.of(int.class, long.class, double.class, float.class);
  static final Map<Class<?>, Class<?>> UNBOXED = Map.of(Integer.class, int.class, Long.class,
      long.class, Double.class, double.class, Float.class, float.class, Boolean.class, boolean.class);
  static PrintStream replies;
  static int objectCount;

  record Callback(int id) {}

  public static void main(String[] args) throws IOException {
    replies = new PrintStream(new FileOutputStream(args[0]), true, StandardCharsets.UTF_8);
    serve();
  }

  /** Answers requests until the input ends, or until a Python callback gives its result. */
  static Object serve() throws IOException {
    for (String line; (line = REQUESTS.readLine()) != null; ) {
      Map<?, ?> request = JSON.readValue(line, Map.class);
      if (request.containsKey("returned")) return decode(request.get("returned"));
      try {
        send(Collections.singletonMap("result", encode(perform(request))));
      } catch (Throwable error) {
        Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
        StringWriter trace = new StringWriter();
        cause.printStackTrace(new PrintWriter(trace));
        send(Map.of("error", trace.toString()));
      }
    }
    return null;
  }

  static void send(Object reply) throws IOException {
    replies.println(JSON.writeValueAsString(reply));
  }

  /** The target is an object, or the name of a class, whose constructors are called "new". */
  static Object perform(Map<?, ?> request) throws Exception {
    String name = (String) request.get("name");
    List<?> args = (List<?>) decode(request.get("args"));
    Object target = decode(request.get("target"));
    Class<?> type = target instanceof String text ? Class.forName(text) : target.getClass();
    Stream<? extends Executable> candidates = name.equals("new")
        ? Stream.of(type.getConstructors())
        : Stream.<Class<?>>iterate(type, Objects::nonNull, Class::getSuperclass)
            .flatMap(x -> Stream.concat(Stream.of(x.getMethods()), Stream.of(x.getDeclaredMethods())))
            .filter(x -> x.getName().equals(name) && x.trySetAccessible());
    Executable chosen = candidates.filter(x -> cost(x, args) < NO_MATCH)
        .min(Comparator.<Executable>comparingInt(x -> cost(x, args)).thenComparing(Object::toString))
        .orElseThrow(() -> new NoSuchMethodException(type.getName() + "." + name + args));
    List<?> given = withVarargs(chosen, args);
    Object[] values = new Object[given.size()];
    Arrays.setAll(values, i -> convert(given.get(i), chosen.getParameterTypes()[i]));
    if (chosen instanceof Method method) return method.invoke(target, values);
    return ((Constructor<?>) chosen).newInstance(values);
  }

  /** The arguments, with those that a variadic parameter takes gathered into a list. */
  static List<?> withVarargs(Executable method, List<?> args) {
    int fixed = method.getParameterCount() - 1;
    if (!method.isVarArgs() || args.size() < fixed) return args;
    if (args.size() == fixed + 1 && args.get(fixed) instanceof List) return args;
    List<Object> gathered = new ArrayList<>(args.subList(0, fixed));
    gathered.add(args.subList(fixed, args.size()));
    return gathered;
  }

  static int cost(Executable method, List<?> args) {
    List<?> given = withVarargs(method, args);
    if (given.size() != method.getParameterCount()) return NO_MATCH;
    int total = given == args ? 0 : 20;
    for (int i = 0; i < given.size(); i++) total += cost(given.get(i), method.getParameterTypes()[i]);
    return total;
  }

  /** How far a value is from a parameter's type. The overload with the least total is called. */
  static int cost(Object value, Class<?> declared) {
    Class<?> type = UNBOXED.getOrDefault(declared, declared);
    if (value == null) return declared.isPrimitive() ? NO_MATCH : 1;
    if (value instanceof List<?> items && type.isArray())
      return items.stream().mapToInt(x -> cost(x, type.getComponentType())).max().orElse(0);
    if (value instanceof Number number && NUMBERS.contains(type)) {
      int narrowest = value instanceof Double ? 2 : number.intValue() == number.longValue() ? 0 : 1;
      return NUMBERS.indexOf(type) < narrowest ? NO_MATCH : NUMBERS.indexOf(type) - narrowest;
    }
    if (value instanceof String text && type.isEnum()) return constant(type, text) == null ? NO_MATCH : 0;
    if (value instanceof String text && type == char.class) return text.length() == 1 ? 0 : NO_MATCH;
    if (value instanceof Boolean && type == boolean.class) return 0;
    if (value instanceof Callback) return type.isInterface() ? 0 : NO_MATCH;
    return type == value.getClass() ? 1 : type == Object.class ? 9 : type.isInstance(value) ? 5 : NO_MATCH;
  }

  static Object constant(Class<?> type, String name) {
    return Stream.of(type.getEnumConstants()).filter(x -> ((Enum<?>) x).name().equals(name))
        .findAny().orElse(null);
  }

  static Object convert(Object value, Class<?> declared) {
    Class<?> type = UNBOXED.getOrDefault(declared, declared);
    if (value instanceof List<?> items && type.isArray()) {
      Object array = Array.newInstance(type.getComponentType(), items.size());
      for (int i = 0; i < items.size(); i++)
        Array.set(array, i, convert(items.get(i), type.getComponentType()));
      return array;
    }
    if (value instanceof Number number) {
      if (type == int.class) return number.intValue();
      if (type == long.class) return number.longValue();
      if (type == double.class) return number.doubleValue();
      if (type == float.class) return number.floatValue();
    }
    if (value instanceof String text && type.isEnum()) return constant(type, text);
    if (value instanceof String text && type == char.class) return text.charAt(0);
    if (!(value instanceof Callback callback)) return value;
    return Proxy.newProxyInstance(Driver.class.getClassLoader(), new Class<?>[] {type}, (x, method, args) -> {
      send(Map.of("callback", callback.id, "args", encode(args)));
      return convert(serve(), method.getReturnType());
    });
  }

  static Object decode(Object json) {
    if (json instanceof List<?> items) return new ArrayList<>(items.stream().map(Driver::decode).toList());
    if (!(json instanceof Map<?, ?> tagged)) return json;
    if (tagged.get("object") instanceof Integer id) return Objects.requireNonNull(OBJECTS.get(id));
    if (tagged.get("callback") instanceof Integer id) return new Callback(id);
    if (tagged.get("float") instanceof String text) return Double.valueOf(text);
    if (tagged.get("file") instanceof String path) return new File(path);
    Map<Object, Object> map = new LinkedHashMap<>();
    ((Map<?, ?>) tagged.get("map")).forEach((key, value) -> map.put(key, decode(value)));
    return map;
  }

  static Object encode(Object value) {
    if (value instanceof Double || value instanceof Float) return Map.of("float", value.toString());
    if (value == null || value instanceof Number || value instanceof Boolean || value instanceof String) return value;
    if (value instanceof Enum<?> constant) return constant.name();
    if (value instanceof Collection<?> items) return items.stream().map(Driver::encode).toList();
    if (value.getClass().isArray()) {
      Object[] items = new Object[Array.getLength(value)];
      Arrays.setAll(items, i -> encode(Array.get(value, i)));
      return items;
    }
    if (value instanceof Map<?, ?> entries) {
      Map<String, Object> map = new LinkedHashMap<>();
      entries.forEach((key, each) -> map.put(String.valueOf(key), encode(each)));
      return Map.of("map", map);
    }
    OBJECTS.put(++objectCount, value);
    return Map.of("object", objectCount);
  }

  public static void forgetObjects() {
    OBJECTS.clear();
  }

  public static void setField(Object target, String name, Object value) throws Exception {
    Field field = target.getClass().getDeclaredField(name);
    field.setAccessible(true);
    field.set(target, value);
  }

  /** An array from its elements' bytes, in row-major order and as hexadecimal digits. */
  public static INDArray array(DataType type, long[] shape, String hex) {
    byte[] bytes = HexFormat.of().parseHex(hex);
    INDArray array = Nd4j.create(type, shape);
    if (bytes.length > 0) new BytePointer(array.data().addressPointer()).put(bytes);
    return array;
  }

  public static String hex(INDArray array) {
    if (array.isEmpty() || array.length() == 0) return "";
    INDArray dense = array.dup('c');
    byte[] bytes = new byte[(int) dense.length() * dense.dataType().width()];
    new BytePointer(dense.data().addressPointer()).get(bytes);
    return HexFormat.of().formatHex(bytes);
  }

  /** Calls a Java method repeatedly, so that a benchmark does not time this driver. */
  public static double secondsPerCall(Object target, String name, List<?> args, int repeats) throws Exception {
    Method method = Stream.of(target.getClass().getMethods()).filter(x -> x.getName().equals(name))
        .min(Comparator.comparingInt(x -> cost(x, args))).orElseThrow();
    List<?> given = withVarargs(method, args);
    Object[] values = new Object[given.size()];
    Arrays.setAll(values, i -> convert(given.get(i), method.getParameterTypes()[i]));
    long start = System.nanoTime();
    for (int i = 0; i < repeats; i++) method.invoke(target, values);
    return (System.nanoTime() - start) / 1e9 / repeats;
  }
}
