package alo;

import io.apicurio.common.apps.config.DynamicConfigPropertyList;
import java.util.List;
import javax.enterprise.inject.Produces;
import javax.inject.Singleton;

/** Stands in for the index of settings that pom.xml excludes. */
public class NoDynamicSettings {
    @Produces
    @Singleton
    public DynamicConfigPropertyList settings() {
        return new DynamicConfigPropertyList(List.of());
    }
}
