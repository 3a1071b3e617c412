<!-- Apicurio's POMs name third-party repositories. This keeps Maven to Central. -->
<settings>
  <mirrors>
    <mirror>
      <id>none</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///nonexistent</url>
    </mirror>
  </mirrors>
</settings>
